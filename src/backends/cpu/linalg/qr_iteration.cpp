#include "backends/cpu/linalg/qr_iteration.h"

#include <cmath>

namespace tenslet::detail {
namespace {

constexpr double unit_roundoff = 0x1p-53;
/// It takes about two sweeps for each value.
constexpr std::int64_t most_sweeps_per_value = 60;

/// The rotation that turns `(x, y)` into `(length, 0)`.
struct Givens {
  double cosine;
  double sine;
  double length;
};

Givens givens(double x, double y) {
  if (y == 0) return {1, 0, x};
  const double square = x * x + y * y;
  if (square < 0x1p-900) {
    const Givens enlarged = givens(x * 0x1p600, y * 0x1p600);
    return {enlarged.cosine, enlarged.sine, enlarged.length * 0x1p-600};
  }
  const double length = std::sqrt(square);
  return {x / length, y / length, length};
}

void rotate(RotatedBasis* basis, std::int64_t first, std::int64_t second, const Givens& turn) {
  if (basis != nullptr) basis->rotate({first, second, turn.cosine, turn.sine});
}

/// Wilkinson's shift: the eigenvalue of a symmetric 2 by 2 matrix that is nearer its last element. `beside` is not 0.
double nearer_eigenvalue(double first, double beside, double last) {
  const double half_gap = (first - last) / 2;
  return last - beside * (beside / (half_gap + std::copysign(givens(half_gap, beside).length, half_gap)));
}

/// Deflation: splits a band into unreduced blocks wherever an off-diagonal element is negligible.
class Blocks {
 public:
  explicit Blocks(const Band& band) : band_(band) {
    const auto count = static_cast<std::size_t>(band.size);
    floor_ = std::max(largest_magnitude({band.diagonal, count}), largest_magnitude({band.beside, count - 1})) *
             (unit_roundoff * unit_roundoff);
  }

  /// An element is judged by its neighbours, so that the small values of a graded matrix keep their digits.
  bool is_negligible(double element, double neighbour, double other) const {
    return std::abs(element) <= std::max(unit_roundoff * (std::abs(neighbour) + std::abs(other)), floor_);
  }

  /// Calls `sweep(first, last)` on the last block that is not diagonal, until there is none.
  template <class Sweep>
  bool diagonalize(Sweep sweep) const {
    std::int64_t sweeps_left = most_sweeps_per_value * band_.size;
    for (std::int64_t last = band_.size - 1; last > 0;) {
      std::int64_t first = last;
      while (first > 0 && !is_negligible(band_.beside[first - 1], band_.diagonal[first - 1], band_.diagonal[first]))
        --first;
      if (first > 0) band_.beside[first - 1] = 0;
      if (first == last) {
        --last;
      } else {
        if (sweeps_left-- == 0) return false;
        sweep(first, last);
      }
    }
    return true;
  }

 private:
  Band band_;
  double floor_;
};

void sweep_tridiagonal(const Band& band, std::int64_t first, std::int64_t last, RotatedBasis* vectors) {
  double* const diagonal = band.diagonal;
  double* const beside = band.beside;
  double lead = diagonal[first] - nearer_eigenvalue(diagonal[last - 1], beside[last - 1], diagonal[last]);
  double bulge = beside[first];
  for (std::int64_t index = first; index < last; ++index) {
    const Givens turn = givens(lead, bulge);
    rotate(vectors, index, index + 1, turn);
    if (index > first) beside[index - 1] = turn.length;
    const double mixed = turn.sine * (diagonal[index + 1] - diagonal[index]) + 2 * turn.cosine * beside[index];
    diagonal[index] += turn.sine * mixed;
    diagonal[index + 1] -= turn.sine * mixed;
    lead = turn.cosine * mixed - beside[index];
    if (index + 1 < last) {
      bulge = turn.sine * beside[index + 1];
      beside[index + 1] *= turn.cosine;
    }
  }
  beside[last - 1] = lead;
}

/// The Golub-Kahan SVD step: the QR step above, applied to `B^T B` without forming it.
void sweep_bidiagonal(const Band& band, std::int64_t first, std::int64_t last, RotatedBasis* left,
                      RotatedBasis* right) {
  double* const diagonal = band.diagonal;
  double* const beside = band.beside;
  const auto column_square = [&](std::int64_t index) {
    return diagonal[index] * diagonal[index] + (index > first ? beside[index - 1] * beside[index - 1] : 0);
  };
  double lead = column_square(first) -
                nearer_eigenvalue(column_square(last - 1), diagonal[last - 1] * beside[last - 1], column_square(last));
  double bulge = diagonal[first] * beside[first];
  for (std::int64_t index = first; index < last; ++index) {
    const Givens columns = givens(lead, bulge);
    rotate(right, index, index + 1, columns);
    if (index > first) beside[index - 1] = columns.length;
    const double above = columns.cosine * beside[index] - columns.sine * diagonal[index];
    const double next = columns.cosine * diagonal[index + 1];

    const Givens rows =
        givens(columns.cosine * diagonal[index] + columns.sine * beside[index], columns.sine * diagonal[index + 1]);
    rotate(left, index, index + 1, rows);
    diagonal[index] = rows.length;
    diagonal[index + 1] = rows.cosine * next - rows.sine * above;
    lead = rows.cosine * above + rows.sine * next;
    if (index + 1 < last) {
      bulge = rows.sine * beside[index + 1];
      beside[index + 1] *= rows.cosine;
    }
  }
  beside[last - 1] = lead;
}

/// Empties the row (`step` 1) or the column (`step` -1) of a zero on the diagonal, by rotating it against each of the
/// others up to `end`. That splits the block, which a sweep could not get past.
void isolate_zero(const Band& band, std::int64_t zero, std::int64_t end, std::int64_t step, RotatedBasis* basis) {
  const auto link_after = [&](std::int64_t index) -> double& { return band.beside[std::min(index, index + step)]; };
  band.diagonal[zero] = 0;
  double stray = link_after(zero);
  link_after(zero) = 0;
  for (std::int64_t index = zero + step;; index += step) {
    const Givens turn = givens(band.diagonal[index], stray);
    rotate(basis, index, zero, turn);
    band.diagonal[index] = turn.length;
    if (index == end) return;
    stray = -turn.sine * link_after(index);
    link_after(index) *= turn.cosine;
  }
}

}  // namespace

bool diagonalize_tridiagonal(const Band& band, RotatedBasis* vectors) {
  return Blocks(band).diagonalize(
      [&](std::int64_t first, std::int64_t last) { sweep_tridiagonal(band, first, last, vectors); });
}

bool diagonalize_bidiagonal(const Band& band, RotatedBasis* left, RotatedBasis* right) {
  const Blocks blocks(band);
  return blocks.diagonalize([&](std::int64_t first, std::int64_t last) {
    if (blocks.is_negligible(band.diagonal[last], band.beside[last - 1], 0))
      return isolate_zero(band, last, first, -1, right);
    for (std::int64_t index = last - 1; index >= first; --index) {
      if (blocks.is_negligible(band.diagonal[index], band.beside[index], index > first ? band.beside[index - 1] : 0))
        return isolate_zero(band, index, last, 1, left);
    }
    sweep_bidiagonal(band, first, last, left, right);
  });
}

}  // namespace tenslet::detail
