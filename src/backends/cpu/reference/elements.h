#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/kernel_call.h"
#include "tenslet/scalar.h"

// The reference kernels, registered under the alias "reference": each op's definition as plain loops, one element at a
// time, with any strides and mostly in extended precision. They are the oracle that tests compare the SIMD kernels
// with, so they share no loop planning or window geometry with them. A few ops that cannot be vectorised have no other
// kernel. This header gives them access to elements by index.

namespace tenslet::detail {

/// Calls `visit(index)` for every index of a shape, in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Shape index;
  index.resize(shape.size());
  for (std::int64_t left = TensorSpec{.shape = shape}.size(); left > 0; --left) {
    visit(std::as_const(index));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

/// The element at an index, which broadcasts: it may have more axes, and any value where the extent is 1.
inline void* address_of(const RawTensor& tensor, const Shape& index) {
  std::int64_t offset = 0;
  const std::size_t extra = index.size() - tensor.shape.size();
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] != 1) offset += index[extra + axis] * tensor.strides[axis];
  }
  return static_cast<std::byte*>(tensor.data) + offset * itemsize(tensor.dtype);
}

inline Scalar read(const RawTensor& tensor, const Shape& index) {
  return Scalar::load(tensor.dtype, address_of(tensor, index));
}

inline void write(const RawTensor& tensor, const Shape& index, const Scalar& value) {
  value.store(tensor.dtype, address_of(tensor, index));
}

/// A sum or a product so far: in extended precision for floats and complex numbers, and wrapping for integers.
class Total {
 public:
  explicit Total(DType dtype, int start = 0)
      : dtype_(dtype), number_(start), bits_(static_cast<std::uint64_t>(start)) {}

  void add(const Scalar& value) {
    if (is_inexact(dtype_)) {
      number_ += extended(value);
    } else {
      bits_ += value.as<std::uint64_t>();
    }
  }

  void add(const Scalar& value, const Scalar& factor) {
    if (is_inexact(dtype_)) {
      number_ += times(extended(value), factor);
    } else {
      bits_ += value.as<std::uint64_t>() * factor.as<std::uint64_t>();
    }
  }

  void multiply(const Scalar& factor) {
    if (is_inexact(dtype_)) {
      number_ = times(number_, factor);
    } else {
      bits_ *= factor.as<std::uint64_t>();
    }
  }

  Scalar value() const {
    if (is_complex(dtype_)) return std::complex<double>(number_);
    return is_floating(dtype_) ? Scalar(static_cast<double>(number_.real())) : Scalar(bits_);
  }

 private:
  using Extended = std::complex<long double>;

  static Extended extended(const Scalar& value) { return value.as<std::complex<double>>(); }

  Extended times(Extended value, const Scalar& factor) const {
    return is_complex(dtype_) ? value * extended(factor) : Extended(value.real() * factor.as<double>());
  }

  DType dtype_;
  Extended number_;
  std::uint64_t bits_;
};

}  // namespace tenslet::detail
