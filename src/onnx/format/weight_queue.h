#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/elements.h"

namespace tenslet::detail::onnx {

/// Reads a model's weights straight into their tensors. Most are too small to split among threads, so the reads are
/// queued and then done in parallel.
class WeightQueue {
 public:
  /// The tensor at `offset`, whose bounds the caller has checked. Unless it borrows the source's mapping, a large one
  /// is filled only by `finish`, so the source must live until then.
  Tensor add(const StoredTensor& stored, Source& source, std::int64_t offset);
  /// Reads the elements that are outstanding, on all threads.
  void finish();

 private:
  struct Piece {
    const Source* source;
    std::int64_t offset;
    std::span<std::byte> destination;
    /// Keeps the destination alive.
    Tensor tensor;
  };

  std::vector<Piece> pieces_;
};

}  // namespace tenslet::detail::onnx
