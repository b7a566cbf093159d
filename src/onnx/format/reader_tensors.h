#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "io/elements.h"
#include "onnx/format/reader.h"
#include "onnx/format/weight_queue.h"
#include "onnx/format/wire.h"

namespace tenslet::detail::onnx {

/// Reads the tensors of one model. A tensor of a type that Tenslet lacks comes back undefined, and is noted.
class TensorReader {
 public:
  TensorReader(Source& source, const ReadOptions& options, std::set<std::string>& unsupported)
      : source_(&source), options_(&options), unsupported_(&unsupported) {}

  /// A `TensorProto`. The elements of a large one arrive only with `finish`.
  Initializer read(Message message);
  /// A `SparseTensorProto`, made dense.
  Initializer read_sparse(Message message);
  /// Copies the elements that are outstanding, on all threads.
  void finish() { queue_.finish(); }
  std::int64_t external_bytes() const { return external_bytes_; }

 private:
  Tensor read_external(const std::string& subject, const StoredTensor& stored,
                       const std::map<std::string, std::string>& entries);
  Source& open_external(const std::string& subject, const std::string& location);

  Source* source_;
  const ReadOptions* options_;
  std::set<std::string>* unsupported_;
  WeightQueue queue_;
  /// One file is open at a time, since a model may have one for each tensor.
  std::optional<Source> external_;
  std::string external_location_;
  std::int64_t external_bytes_ = 0;
  std::int64_t densified_bytes_ = 0;
};

/// The key and the value of a `StringStringEntryProto`.
std::pair<std::string, std::string> read_entry(Message message);

}  // namespace tenslet::detail::onnx
