#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "onnx/export/dynamic_batch.h"
#include "tenslet/export.h"

namespace tenslet::detail::exporting {

/// The examples, and others like them with any batch size.
class Batches {
 public:
  /// Throws unless the examples have one batch size, on the axes that the options give.
  Batches(const TensorList& examples, const ExportOptions& options);

  std::int64_t example_size() const { return size_; }
  BatchSource source(const std::vector<std::string>& input_names, std::int64_t size, std::int64_t distant_size) const {
    return {input_names[input_], axis_, size, distant_size};
  }

  /// Repeating the examples' own samples keeps values such as indices valid.
  TensorList of_size(std::int64_t size) const;

 private:
  const TensorList& examples_;
  std::vector<std::optional<std::int64_t>> axes_;
  std::int64_t size_ = 0;
  std::size_t input_ = 0;
  std::int64_t axis_ = 0;
};

}  // namespace tenslet::detail::exporting
