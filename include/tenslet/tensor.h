#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenslet/device.h"
#include "tenslet/dtype.h"
#include "tenslet/error.h"
#include "tenslet/index.h"
#include "tenslet/scalar.h"
#include "tenslet/shape.h"
#include "tenslet/view.h"

namespace tenslet {

class Operand;
class Tensor;

namespace detail {
struct TensorImpl;
struct TensorAccess;
void retain(TensorImpl* impl) noexcept;
void release(TensorImpl* impl) noexcept;

template <class... Items>
inline constexpr bool selects_by_tensor = (std::is_same_v<Items, Tensor> || ...);
}  // namespace detail

struct BackwardOptions {
  /// Keeps the saved values, so that the graph can be differentiated again. `create_graph` implies it.
  bool retain_graph = false;
  /// Records the backward pass too, so that the gradients have gradients.
  bool create_graph = false;
};

/// A handle to shared storage, seen through a shape, signed strides and an offset.
///
/// Copying a Tensor copies the handle: both are the same tensor, with the same id and gradient. Any number of threads
/// may read one tensor at once; a write needs the usual exclusion. Axes may be negative, and a bad one is an
/// IndexError.
class Tensor {
 public:
  /// A handle to nothing, to be assigned later. Any other use but `defined()` throws ArgumentError.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (impl_ != nullptr) detail::retain(impl_);
  }
  Tensor(Tensor&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {}
  ~Tensor() {
    if (impl_ != nullptr) detail::release(impl_);
  }

  /// Rebinds the handle and writes no element, so `x.slice(...) = y` does not compile: use `assign`.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(impl_, other.impl_);
    return *this;
  }

  // Properties.

  bool defined() const noexcept { return impl_ != nullptr; }
  DType dtype() const;
  const Shape& shape() const;
  const Strides& strides() const;
  std::int64_t ndim() const;
  /// The number of elements.
  std::int64_t size() const;
  /// The extent of one axis.
  std::int64_t size(std::int64_t axis) const;
  /// The distance in elements from the start of the storage to the element whose indices are all zero.
  std::int64_t offset() const;
  /// Where the storage lives.
  Device device() const;
  /// A number that no other tensor of this process has. A view has its own.
  std::uint64_t id() const;
  /// True if the elements lie in row-major order with no gaps.
  bool is_contiguous() const;
  /// True if the storage was borrowed from const memory.
  bool is_read_only() const;
  /// True if both tensors are views of one storage, or of storages whose addresses overlap.
  bool shares_storage(const Tensor& other) const;

  // Views. Each takes constant time, shares storage and has a gradient.

  /// The same elements in row-major order; one extent may be -1. Throws ShapeError if no strides can express it.
  Tensor view(const Shape& shape) const;
  /// As `view`, but copies when it must.
  Tensor reshape(const Shape& shape) const;
  /// Merges the axes from `start_axis` to `end_axis`, both included, as `reshape` does. Rank 0 becomes one element.
  Tensor flatten(std::int64_t start_axis = 0, std::int64_t end_axis = -1) const;
  /// Drops the axis if its extent is 1, and otherwise changes nothing.
  Tensor squeeze(std::int64_t axis) const;
  /// Drops every axis of extent 1.
  Tensor squeeze_all() const;
  /// Adds an axis of extent 1, which is `axis` in the result.
  Tensor unsqueeze(std::int64_t axis) const;
  /// Swaps two axes.
  Tensor transpose(std::int64_t first, std::int64_t second) const;
  Tensor swap_axes(std::int64_t first, std::int64_t second) const { return transpose(first, second); }
  /// Reverses the order of all axes.
  Tensor t() const;
  /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
  Tensor permute(const Axes& axes) const;
  /// Python's `start:stop:step` along one axis. A step of 0 is a ShapeError.
  Tensor slice(std::int64_t axis, std::optional<std::int64_t> start = std::nullopt,
               std::optional<std::int64_t> stop = std::nullopt, std::int64_t step = 1) const;
  /// Picks one position along an axis, and drops the axis.
  Tensor select(std::int64_t axis, std::int64_t index) const;
  /// Python's basic indexing, over several axes at once: `x.index({0, Slice{1, 3}, newaxis})`.
  Tensor index(const Index& items) const;

  /// The same with the items as arguments, which indexing.h describes: `x(0, Slice{1, 3}, _)`.
  template <class... Items>
    requires(!detail::selects_by_tensor<Items...>)
  Tensor operator()(const Items&... items) const;

  /// With an index tensor or a mask among the items, the result is a copy. It is const so that `x(mask) += 1`, which
  /// would change only that copy, does not compile: `index_put` writes.
  template <class... Items>
    requires detail::selects_by_tensor<Items...>
  const Tensor operator()(const Items&... items) const;
  /// Reverses the elements along the axes. An axis given twice is an IndexError.
  Tensor flip(const AxisSelection& axes = all_axes) const;
  /// Windows of `size` elements, `step` apart. `axis` counts the windows, and the window axis comes right after it.
  Tensor unfold(std::int64_t axis, std::int64_t size, std::int64_t step = 1) const;
  /// As `unfold`, with the window axis last.
  Tensor sliding_window(std::int64_t axis, std::int64_t size, std::int64_t step = 1) const;
  /// Repeats the elements, with stride 0, along new leading axes and axes of extent 1.
  Tensor broadcast_to(const Shape& shape) const;
  /// Drops two axes, and appends their diagonal, `offset` above the main one.
  Tensor diagonal(std::int64_t offset = 0, std::int64_t axis1 = 0, std::int64_t axis2 = 1) const;
  /// Any layout over the same storage. `offset` counts from the storage's start, and defaults to this tensor's.
  /// Throws ShapeError if an element would lie outside the storage.
  Tensor as_strided(const Shape& shape, const Strides& strides,
                    std::optional<std::int64_t> offset = std::nullopt) const;

  // Copies.

  /// This tensor if it is row-major already, and otherwise a row-major copy.
  Tensor contiguous() const;
  /// A row-major copy, always.
  Tensor copy() const;
  /// This tensor if it has the dtype already, and otherwise a converted copy in the same memory order. Integers wrap;
  /// floats become integers by truncation and saturate, with NaN as 0. Complex to real, bool apart, is a DTypeError.
  Tensor astype(DType dtype) const;
  /// This tensor if it is on the device already, and otherwise a copy there, with a gradient. Throws ArgumentError if
  /// the machine has no such device, and DTypeError if the device lacks the dtype.
  Tensor to(Device device) const;
  Tensor to_device(Device device) const { return to(device); }
  Tensor cpu() const { return to(Target::cpu); }
  Tensor cuda() const { return to(Target::cuda); }

  // Elements. Reading values from another device waits for it; views and addresses are for the CPU alone.

  /// The only element. Throws ShapeError if there is not exactly one.
  Scalar item() const;
  template <Element T>
  T item() const {
    return item().as<T>();
  }

  /// The elements in row-major order, converted to `T`.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> bytes = astype(DType::boolean).to_vector<std::uint8_t>();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(static_cast<std::size_t>(size()));
      copy_out(dtype_of<T>, values.data());
      return values;
    }
  }

  /// A typed view, valid while the storage lives. `T` must match the dtype, or this throws DTypeError. Taking a mutable
  /// view counts as a write, and is refused where a write would be; use `as_view<const T>()` to read.
  template <Element T>
  View<T> as_view() const {
    return {static_cast<T*>(typed_data(dtype_of<T>, !std::is_const_v<T>)), shape(), strides()};
  }

  /// The address of the element whose indices are all zero. It may be written through at any time, so from then on
  /// gradients keep copies of this storage's values, as they do after a mutable view. `as_view<const T>()` costs none.
  void* data() const;

  // Writes. They are seen by every view of the storage, and are differentiable. If source and destination overlap, the
  // result is as if the source had been copied first. A refused write changes nothing: that is one to read-only memory
  // (ArgumentError), to elements that overlap each other (ShapeError), or to a leaf that needs gradients outside
  // `NoGrad` (AutogradError).

  /// Overwrites the elements with `value`, broadcast to this shape and converted to this dtype.
  Tensor& assign(Operand value);

  /// In-place arithmetic. A result of a higher kind than this tensor, such as a float for an integer, is a DTypeError.
  Tensor& operator+=(Operand value);
  Tensor& operator-=(Operand value);
  Tensor& operator*=(Operand value);
  Tensor& operator/=(Operand value);
  Tensor& operator%=(Operand value);
  Tensor& operator&=(Operand value);
  Tensor& operator|=(Operand value);
  Tensor& operator^=(Operand value);
  Tensor& operator<<=(Operand value);
  Tensor& operator>>=(Operand value);
  Tensor& floor_divide_in_place(Operand value);
  Tensor& pow_in_place(Operand value);
  /// Python's `@=`. The product must have this tensor's shape.
  Tensor& matmul_in_place(const Tensor& value);

  /// How many times the storage has been written.
  std::uint64_t version() const;
  /// Adds one to `version()`, as a write by Tenslet does.
  void mark_changed() const;

  // Gradients.

  bool requires_grad() const;
  /// Makes this tensor a leaf that collects gradients, or stops it being one. Throws DTypeError unless the dtype is
  /// floating or complex, and AutogradError when switching off a tensor that an op recorded.
  Tensor& set_requires_grad(bool requires_grad = true);
  /// True unless a recorded op made this tensor.
  bool is_leaf() const;
  /// The gradient accumulated so far. Non-leaves have one too, if the program held their handle during `backward`.
  std::optional<Tensor> grad() const;
  /// Replaces the gradient, which must have this shape and dtype; `std::nullopt` clears it.
  void set_grad(std::optional<Tensor> grad);
  /// The same storage and layout, cut off from the recorded graph.
  Tensor detach() const;
  /// Adds the gradient of this tensor's sum to every tensor that it was computed from.
  void backward(const BackwardOptions& options = {}) const;
  /// The same, starting from `gradient`, of this shape, instead of from ones.
  template <std::same_as<Tensor> T>
  void backward(const T& gradient, const BackwardOptions& options = {}) const {
    backward_from(gradient, options);
  }

 private:
  friend struct detail::TensorAccess;

  void copy_out(DType dtype, void* destination) const;
  void* typed_data(DType dtype, bool for_writing) const;
  void backward_from(const Tensor& gradient, const BackwardOptions& options) const;

  detail::TensorImpl* impl_ = nullptr;
};

/// A list of tensors that behaves like a `std::vector<Tensor>`, and converts from one.
using TensorList = detail::SmallVector<Tensor, 3>;

/// An argument that is either a tensor or a plain number.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(Scalar scalar) : scalar_(scalar), is_scalar_(true) {}
  template <Element T>
  Operand(T scalar) : Operand(Scalar(scalar)) {}

  bool is_scalar() const { return is_scalar_; }
  /// The number, if `is_scalar()`.
  const Scalar& scalar() const { return scalar_; }
  /// The tensor, unless `is_scalar()`.
  const Tensor& tensor() const& { return tensor_; }
  Tensor tensor() && { return std::move(tensor_); }

 private:
  Tensor tensor_;
  Scalar scalar_;
  bool is_scalar_ = false;
};

/// The values, nested in brackets, and the dtype. Past 1000 elements it shows the edges alone, and adds the shape.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace tenslet
