#pragma once

#include <cstdint>
#include <string_view>

#include "io/file_system.h"
#include "onnx/format/source.h"

namespace tenslet::detail::onnx {

/// The size of the largest message that Protocol Buffers' parsers take.
inline constexpr std::int64_t largest_message_bytes = (std::int64_t{1} << 31U) - 1;

struct WriteOptions {
  /// The name that prefixes an error's message.
  std::string_view op = "save";
  /// A model that would be larger keeps its tensors of 4 KiB or more in a second file, whose name ends with ".data".
  std::int64_t most_inline_bytes = largest_message_bytes;
};

/// Writes a `ModelProto`, with the nodes in the order given. Tensors may have any strides; large ones are streamed, to
/// offsets at which the reader can map them. An older model at the path is replaced at once or not at all, and stays
/// good for whoever has loaded it. Throws IoError if a file cannot be written.
void write_onnx(const SourceModel& model, const Path& path, const WriteOptions& options = {});

}  // namespace tenslet::detail::onnx
