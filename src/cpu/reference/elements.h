#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/kernel_call.h"
#include "tenslet/scalar.h"

// Element access by index, for the reference kernels. They share no planning with the tuned ones, which they check.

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

/// A sum or a product so far: in extended precision for floats, and wrapping for integers.
class Total {
 public:
  explicit Total(DType dtype, int start = 0)
      : floating_(is_floating(dtype)), real_(start), bits_(static_cast<std::uint64_t>(start)) {}

  void add(const Scalar& value, const Scalar& factor = 1) {
    real_ += static_cast<long double>(value.as<double>()) * factor.as<double>();
    bits_ += value.as<std::uint64_t>() * factor.as<std::uint64_t>();
  }

  void multiply(const Scalar& value) {
    real_ *= value.as<double>();
    bits_ *= value.as<std::uint64_t>();
  }

  Scalar value() const { return floating_ ? Scalar(static_cast<double>(real_)) : Scalar(bits_); }

 private:
  bool floating_;
  long double real_;
  std::uint64_t bits_;
};

}  // namespace tenslet::detail
