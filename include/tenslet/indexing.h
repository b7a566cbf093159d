#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>

#include "tenslet/index.h"
#include "tenslet/tensor.h"

// Reading and writing the elements that integer tensors or masks select. Negative indices count from the end. One out
// of range is an IndexError that gives the index and the extent, and nothing is written. Where indices repeat, the last
// value in row-major order is the one that is stored, and the only one that gets a gradient.

namespace tenslet {

/// `using namespace tenslet::indexing` makes Python's `x[:, 1:, None]` read `x(_, Slice{1, _}, newaxis)`.
namespace indexing {

using tenslet::ellipsis;
using tenslet::newaxis;
using tenslet::Slice;

/// A bound that is left out or, as an item of its own, a whole axis.
inline constexpr std::nullopt_t _ = std::nullopt;

}  // namespace indexing

/// One item of NumPy's general index: an integer, a Slice, `_`, `newaxis`, `ellipsis`, a tensor of integers, or a mask.
class Subscript {
 public:
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Subscript(T position)
      : item_(std::in_range<std::int64_t>(position) ? static_cast<std::int64_t>(position) : INT64_MAX) {}
  Subscript(Slice slice) : item_(slice) {}
  Subscript(std::nullopt_t /*whole*/) : item_(Slice{}) {}
  Subscript(NewAxis item) : item_(item) {}
  Subscript(Ellipsis item) : item_(item) {}
  template <std::same_as<IndexItem> T>
  Subscript(T item) : item_(item) {}
  Subscript(Tensor tensor) : tensor_(std::move(tensor)), is_tensor_(true) {}

  bool is_tensor() const { return is_tensor_; }
  /// The tensor, if `is_tensor()`.
  const Tensor& tensor() const { return tensor_; }
  /// The item, unless `is_tensor()`.
  const IndexItem& item() const { return item_; }

 private:
  IndexItem item_;
  Tensor tensor_;
  bool is_tensor_ = false;
};

using Subscripts = detail::SmallVector<Subscript, 3>;

/// Python's `x[items]`, by NumPy's rules: a view if no item is a tensor, and otherwise a copy. A mask stands for the
/// positions of its true elements, and the index tensors broadcast together. Their axes take the place of the indexed
/// ones if those items are adjacent, and otherwise come first. `x(items...)` is the variadic form.
Tensor index_get(const Tensor& x, const Subscripts& items);

/// Python's `x[items] = value`: an in-place write, under the rules of `assign`, in time proportional to the selection.
void index_put(Tensor x, const Subscripts& items, Operand value);

/// Copies the slices at integer `indices` along an axis, which is replaced by the axes of `indices`. With no axis it
/// reads `x` flattened.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis = std::nullopt);

/// A copy of `x` with `values`, which broadcast to the shape of `take(x, indices, axis)`, added at `indices`. Repeated
/// indices add up. Here and in the scatters, the result has the promoted dtype of `x` and the values.
Tensor index_add(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis = 0);

/// Picks elements along `axis` by `indices`: for axis 1, `result[i, j] = x[i, indices[i, j]]`. `indices` has the rank
/// of `x`, and the two broadcast on the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis = -1);

/// Writes `values` to the elements of `x` that `take_along_axis` reads.
void put_along_axis(Tensor x, const Tensor& indices, Operand values, std::int64_t axis = -1);

/// PyTorch's form of `take_along_axis`: nothing broadcasts, and on the other axes `indices` may be shorter than `x`.
Tensor gather(const Tensor& x, const Tensor& indices, std::int64_t axis);

/// A copy of `x` with `values`, which broadcast to the shape of `indices`, stored in the elements that `gather` reads.
Tensor scatter(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis);

/// The same, with the values added.
Tensor scatter_add(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis);

/// For each axis, the int64 positions of the elements that are not zero, in row-major order. Throws ShapeError for a
/// tensor with no axes.
TensorList nonzero(const Tensor& x);

struct BincountOptions {
  /// Each element's weight, instead of 1. The result then has the dtype of their sum, and a gradient.
  std::optional<Tensor> weights = std::nullopt;
  /// The least number of bins.
  std::int64_t minlength = 0;
};

/// How often each integer from 0 up occurs in a vector, as int64. A negative one is an IndexError.
Tensor bincount(const Tensor& x, const BincountOptions& options = {});

/// Adds a last axis of `num_classes`, by default one more than the greatest element, with 1 at each integer of `x` and
/// 0 elsewhere. A class that is negative or too large is an IndexError.
Tensor one_hot(const Tensor& x, std::optional<std::int64_t> num_classes = std::nullopt, DType dtype = DType::int64);

template <class... Items>
  requires(!detail::selects_by_tensor<Items...>)
Tensor Tensor::operator()(const Items&... items) const {
  return index_get(*this, {Subscript(items)...});
}

template <class... Items>
  requires detail::selects_by_tensor<Items...>
const Tensor Tensor::operator()(const Items&... items) const {
  return index_get(*this, {Subscript(items)...});
}

}  // namespace tenslet
