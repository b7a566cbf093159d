#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <type_traits>

#include "backends/cpu/copy/plane.h"
#include "tenslet/kernel_call.h"

// The matrices that the decompositions work on. `T` is always double or Complex: narrower dtypes are widened as they
// are loaded, which halves the code and rounds each result once.

namespace tenslet::detail {

using Complex = std::complex<double>;

inline double conjugate(double value) { return value; }
inline Complex conjugate(Complex value) { return std::conj(value); }

/// A product without std::complex's special cases for infinities and NaN, which would keep a loop from being
/// vectorised.
inline double times(double a, double b) { return a * b; }
inline Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// A matrix in memory that it does not own. Strides count elements.
template <class T>
struct MatrixView {
  T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
  /// As a factor of a product or a system, it stands for the conjugates of its elements.
  bool conjugated = false;

  T& operator()(std::int64_t row, std::int64_t column) const { return data[row * row_stride + column * column_stride]; }
  T value(std::int64_t row, std::int64_t column) const {
    return conjugated ? conjugate((*this)(row, column)) : (*this)(row, column);
  }

  MatrixView block(std::int64_t row, std::int64_t column, std::int64_t height, std::int64_t width) const {
    return {&(*this)(row, column), height, width, row_stride, column_stride, conjugated};
  }
  MatrixView transposed() const { return {data, columns, rows, column_stride, row_stride, conjugated}; }
  MatrixView adjoint() const { return {data, columns, rows, column_stride, row_stride, !conjugated}; }
  Plane plane() const { return {reinterpret_cast<std::byte*>(data), dtype_of<T>, row_stride, column_stride}; }
};

/// A column-major matrix with no gaps, whose elements start uninitialised.
template <class T>
class Matrix : public MatrixView<T> {
 public:
  Matrix(std::int64_t height, std::int64_t width)
      : MatrixView<T>{nullptr, height, width, 1, height}, memory_(bytes_for(height * width)) {
    this->data = reinterpret_cast<T*>(memory_.data());
  }

  std::span<T> elements() const { return {this->data, static_cast<std::size_t>(this->rows * this->columns)}; }
  /// The same memory, with each complex number as two reals.
  std::span<double> parts() const {
    return {reinterpret_cast<double*>(this->data), elements().size() * (std::is_same_v<T, Complex> ? 2 : 1)};
  }

  void fill(T value) const { std::ranges::fill(elements(), value); }
  void set_identity() const {
    fill(0);
    for (std::int64_t index = 0; index < std::min(this->rows, this->columns); ++index) (*this)(index, index) = 1;
  }

  void load(const Plane& from) const {
    if (!elements().empty()) copy_plane(this->plane(), from, this->rows, this->columns);
  }
  void store(const Plane& to) const {
    if (!elements().empty()) copy_plane(to, this->plane(), this->rows, this->columns);
  }

  /// Loads the lower triangle of a Hermitian matrix, whose diagonal is real, and puts zeros above it.
  void load_hermitian(const Plane& from) const {
    load(from);
    for (std::int64_t column = 0; column < this->columns; ++column) {
      std::fill_n(&(*this)(0, column), column, T{});
      (*this)(column, column) = std::real((*this)(column, column));
    }
  }

 private:
  /// A count whose bytes would overflow still asks for more than any machine has.
  static std::int64_t bytes_for(std::int64_t count) {
    return std::min(count, std::int64_t{1} << 58U) * std::int64_t{sizeof(T)};
  }

  Scratch memory_;
};

/// Every part is NaN.
template <class T>
inline constexpr T not_a_number = NAN;
template <>
inline constexpr Complex not_a_number<Complex>{NAN, NAN};

/// The greatest magnitude, which is not finite if any is not.
inline double largest_magnitude(std::span<const double> values) {
  // As integers, magnitudes keep their order and NaN comes last.
  std::uint64_t largest = 0;
  for (const double value : values) largest = std::max(largest, std::bit_cast<std::uint64_t>(std::abs(value)));
  return std::bit_cast<double>(largest);
}

/// Multiplies by `2^exponent`, in two steps, since that power may itself be out of a double's range.
inline void scale(std::span<double> values, int exponent) {
  if (exponent == 0) return;
  const double first = std::ldexp(1.0, exponent / 2);
  const double second = std::ldexp(1.0, exponent - exponent / 2);
  for (double& value : values) value = value * first * second;
}

/// The even exponent that scales a finite magnitude to near 1, or 0 if it is near enough for its square to be safe.
inline int moderating_exponent(double magnitude) {
  return magnitude == 0 || (magnitude > 0x1p-64 && magnitude < 0x1p64) ? 0 : -std::ilogb(magnitude) / 2 * 2;
}

}  // namespace tenslet::detail
