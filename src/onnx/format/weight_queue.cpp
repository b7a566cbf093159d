#include "onnx/format/weight_queue.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/platform/system.h"
#include "base/thread_pool.h"

namespace tenslet::detail::onnx {
namespace {

/// A smaller tensor is copied at once, so that it neither keeps a mapping alive nor waits its turn.
constexpr std::int64_t least_large_bytes = 4096;

}  // namespace

Tensor WeightQueue::add(const StoredTensor& stored, Source& source, std::int64_t offset) {
  if (stored.dtype == DType::boolean || checked_byte_count(source.origin(), stored) < least_large_bytes)
    return read_elements(stored, [&](std::span<std::byte> memory) { source.read(offset, memory); });
  if (offset % alignment_of(stored.dtype) == 0 && source.mapping()) return read_elements(stored, source, offset);

  std::span<std::byte> memory;
  Tensor tensor = read_elements(stored, [&](std::span<std::byte> destination) { memory = destination; });
  for (std::size_t first = 0; first < memory.size(); first += huge_page_bytes) {
    const std::span<std::byte> piece = memory.subspan(first, std::min(huge_page_bytes, memory.size() - first));
    pieces_.push_back({&source, offset + static_cast<std::int64_t>(first), piece, tensor});
  }
  return tensor;
}

void WeightQueue::finish() {
  parallel_for(std::ssize(pieces_), 1, [&](std::int64_t begin, std::int64_t end) {
    for (const Piece& piece : std::span(pieces_.begin() + begin, pieces_.begin() + end))
      piece.source->read(piece.offset, piece.destination);
  });
  pieces_.clear();
}

}  // namespace tenslet::detail::onnx
