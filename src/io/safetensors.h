#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/batch_reader.h"
#include "tenslet/files.h"

// The safetensors format: the length of a header, the header in JSON, and the tensors back to back.

namespace tenslet::detail {

inline constexpr std::int64_t largest_safetensors_header = 100'000'000;

struct SafetensorsEntry {
  std::string name;
  /// The file's own string, since it may name a dtype that Tenslet lacks.
  std::string dtype;
  Shape shape;
  /// Where its bytes start in the file, and how many there are.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;
  /// Without the keys that Tenslet adds to each file.
  Metadata metadata;
};

/// Checks that the entries cover the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const Source& source);

/// Throws FormatError for a dtype that Tenslet lacks, or a size that does not fit the shape.
StoredTensor stored_tensor(const Source& source, const SafetensorsEntry& entry);

/// Queues the entry's read. The tensor is filled when `reader.finish()` returns.
Tensor add_safetensors_entry(BatchReader& reader, const SafetensorsEntry& entry);

TensorDict read_safetensors(Source& source);

/// Throws if the format cannot hold a tensor's name or dtype.
void check_safetensors_entries(const TensorDict& tensors);

void write_safetensors(StagedFile& file, const TensorDict& tensors, const Metadata& metadata);

}  // namespace tenslet::detail
