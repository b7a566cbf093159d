#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenslet/tensor.h"

// Every function here throws ShapeError for a negative extent, a rank above 32 or a size that overflows. Without
// a device, a tensor is made on `default_device()`.

namespace tenslet {

/// A row-major tensor whose elements are not initialised.
Tensor empty(const Shape& shape, DType dtype = DType::float32, std::optional<Device> device = std::nullopt);
Tensor zeros(const Shape& shape, DType dtype = DType::float32, std::optional<Device> device = std::nullopt);
Tensor ones(const Shape& shape, DType dtype = DType::float32, std::optional<Device> device = std::nullopt);

/// A tensor filled with `value`. The dtype defaults to bool, int64, float32 or complex64, by the value's kind. An
/// integer that an integer dtype cannot hold is a DTypeError.
Tensor full(const Shape& shape, Scalar value, std::optional<DType> dtype = std::nullopt,
            std::optional<Device> device = std::nullopt);

/// The same, with the shape of `x` and, by default, its dtype and device.
Tensor empty_like(const Tensor& x, std::optional<DType> dtype = std::nullopt,
                  std::optional<Device> device = std::nullopt);
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = std::nullopt,
                  std::optional<Device> device = std::nullopt);
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = std::nullopt,
                 std::optional<Device> device = std::nullopt);
Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype = std::nullopt,
                 std::optional<Device> device = std::nullopt);

struct EyeOptions {
  /// Defaults to the number of rows.
  std::optional<std::int64_t> n_cols = std::nullopt;
  /// How far above the main diagonal the ones lie.
  std::int64_t k = 0;
  DType dtype = DType::float32;
  std::optional<Device> device = std::nullopt;
};

/// A matrix of zeros with ones on one diagonal.
Tensor eye(std::int64_t n_rows, const EyeOptions& options = {});

/// `start`, `start + step`, ... up to but not including `stop`. The dtype defaults to int64 if all three are integers,
/// and to float32 otherwise.
Tensor arange(Scalar start, Scalar stop, Scalar step = 1, std::optional<DType> dtype = std::nullopt,
              std::optional<Device> device = std::nullopt);
Tensor arange(Scalar stop, std::optional<DType> dtype = std::nullopt, std::optional<Device> device = std::nullopt);

struct LinspaceOptions {
  /// Whether `stop` is the last value, or one step past it.
  bool endpoint = true;
  /// float32 by default, or complex64 if an end is complex.
  std::optional<DType> dtype = std::nullopt;
  std::optional<Device> device = std::nullopt;
};

/// `num` evenly spaced values from `start` to `stop`.
Tensor linspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options = {});

struct LogspaceOptions {
  bool endpoint = true;
  double base = 10;
  std::optional<DType> dtype = std::nullopt;
  std::optional<Device> device = std::nullopt;
};

/// `base` to the powers `linspace(start, stop, num)`, computed in 64 bits.
Tensor logspace(Scalar start, Scalar stop, std::int64_t num, const LogspaceOptions& options = {});

/// `num` values in geometric progression from `start` to `stop`, whose ends are exact. An integer dtype rounds to
/// nearest. Throws ArgumentError if an end is 0, or if real ends differ in sign.
Tensor geomspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options = {});

struct BorrowOptions {
  /// Row-major if absent.
  std::optional<Strides> strides = std::nullopt;
  /// Held until the last view of the memory is gone. Without it, the caller keeps the memory alive.
  std::shared_ptr<const void> owner = nullptr;
  /// Refuses writes. Borrowing through a pointer to const sets it.
  bool read_only = false;
  /// Promises that the memory will be written only through this tensor and its views. Gradients then keep no copy of
  /// it, and a compiled function may keep what it derives from it.
  bool exclusive = false;
};

/// A tensor over the caller's memory, with no copy; `data` points at the element whose indices are all zero. Throws
/// ArgumentError if it is null or not aligned for the dtype.
Tensor borrow(void* data, DType dtype, const Shape& shape, BorrowOptions options = {});

template <Element T>
Tensor borrow(T* data, const Shape& shape, BorrowOptions options = {}) {
  options.read_only = options.read_only || std::is_const_v<T>;
  return borrow(const_cast<std::remove_const_t<T>*>(data), dtype_of<T>, shape, std::move(options));
}

template <Element T>
Tensor borrow(const View<T>& view) {
  return borrow(view.data(), view.shape(), {.strides = view.strides()});
}

/// A row-major tensor that takes over a vector: pass it with `std::move`, and on the CPU nothing is copied. One extent
/// may be -1. Throws ShapeError unless the shape has as many elements as the vector.
template <Element T>
Tensor tensor(std::vector<T> values, const Shape& shape = {-1}) {
  const Shape fitted = detail::fit_shape("tensor", shape, values.size());
  if constexpr (std::is_same_v<T, bool>) {
    return tensor(std::vector<std::uint8_t>(values.begin(), values.end()), fitted).astype(DType::boolean);
  } else {
    const auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return borrow(owner->data(), fitted, {.owner = owner, .exclusive = true}).to(default_device());
  }
}

/// The same from a list of values, whose C++ type gives the dtype: `tensor({1.F, 2.F, 3.F, 4.F}, {2, 2})`.
template <Element T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape = {-1}) {
  return tensor(std::vector<T>(values), shape);
}

}  // namespace tenslet
