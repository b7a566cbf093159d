#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/linalg/matrix.h"

namespace tenslet::detail {

/// A Givens rotation, which turns two columns into `cosine * first + sine * second` and
/// `cosine * second - sine * first`.
struct Rotation {
  std::int64_t first;
  std::int64_t second;
  double cosine;
  double sine;
};

/// Applies rotations to columns that are `height` apart and as long, where that is a multiple of `strip_unit`.
void rotate_strip(double* strip, std::int64_t height, std::span<const Rotation> rotations);
inline constexpr std::int64_t strip_unit = 4;

/// Accumulates Givens rotations into an orthogonal matrix, starting from the identity. It is stored as strips of a few
/// rows, and rotations are queued and applied in batches, so that a strip stays in one core's cache for a whole batch.
class RotatedBasis {
 public:
  RotatedBasis(std::int64_t size, const KernelContext& context);

  void reset();

  void rotate(const Rotation& rotation) {
    waiting_.push_back(rotation);
    if (waiting_.size() == most_waiting) catch_up();
  }

  /// Sets `target` to the identity, with the basis in its top left corner: column `i` is the basis's `order[i]`.
  template <class T>
  void write(const Matrix<T>& target, const std::int64_t* order) {
    catch_up();
    target.set_identity();
    for (std::int64_t first = 0; first < size_; first += height_) {
      const std::int64_t count = std::min(height_, size_ - first);
      for (std::int64_t column = 0; column < size_; ++column)
        std::copy_n(&strips_(order[column] * height_, first / height_), count, &target(first, column));
    }
  }

 private:
  static constexpr std::size_t most_waiting = 8192;

  void catch_up();

  const KernelContext& context_;
  std::int64_t size_;
  std::int64_t height_;
  /// Each of its columns is a strip.
  Matrix<double> strips_;
  std::vector<Rotation> waiting_;
};

}  // namespace tenslet::detail
