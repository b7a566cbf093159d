#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/elements.h"

namespace tenslet::detail::onnx {

/// Reads a model's weights straight into their tensors. Most are too small to share between threads, so they wait until
/// all are known.
class WeightQueue {
 public:
  /// A tensor whose bytes the caller has found to be there. Unless it borrows the source's mapping, the elements of a
  /// large one arrive only with `finish`, which the source has to live to see.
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
