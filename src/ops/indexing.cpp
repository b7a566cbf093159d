// The public forms of indexing by tensors, each as a Selector.

#include "tenslet/indexing.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/write.h"
#include "layout/shape.h"
#include "ops/check_range.h"
#include "ops/gather.h"
#include "ops/in_place.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;

bool is_mask(const Subscript& item) { return item.is_tensor() && item.tensor().dtype() == DType::boolean; }

/// Whether the index is one mask over every element, and on their device, which needs no positions.
bool is_whole_mask(const Tensor& x, const Subscripts& items) {
  return items.size() == 1 && is_mask(items[0]) && items[0].tensor().shape() == x.shape() &&
         items[0].tensor().device() == x.device();
}

/// How many of the source's axes an item stands for, with none for an ellipsis.
std::int64_t axes_taken(const Subscript& item) {
  if (item.is_tensor()) return is_mask(item) ? item.tensor().ndim() : 1;
  return static_cast<std::int64_t>(std::holds_alternative<std::int64_t>(item.item()) ||
                                   std::holds_alternative<Slice>(item.item()));
}

/// Splits a general index into a basic one, and a selector for the view that this gives.
class SplitIndex {
 public:
  SplitIndex(const Tensor& x, const Subscripts& items) : x_(x) {
    std::int64_t taken = 0;
    for (const Subscript& item : items) taken += axes_taken(item);
    if (taken > x.ndim())
      fail<IndexError>("index: expected at most {} indices for shape {}, got {}", x.ndim(), x.shape(), taken);

    // Beside tensors, integers count as index tensors too when it comes to where the selection's axes go.
    int runs = 0;
    bool in_run = false;
    for (const Subscript& item : items) {
      const bool selects = item.is_tensor() || std::holds_alternative<std::int64_t>(item.item());
      if (selects && !in_run) selector.attributes.position = ++runs == 1 ? view_axis_ : 0;
      in_run = selects;
      item.is_tensor() ? add_tensor(item.tensor()) : add_item(item.item(), x.ndim() - taken);
    }
    view = x.index(basic_);
  }

  Tensor view;
  Selector selector{{.axes = {}, .caller = "index"}, {}};

 private:
  void add_item(const IndexItem& item, std::int64_t ellipsis_axes) {
    basic_.push_back(item);
    const std::int64_t count = std::holds_alternative<Ellipsis>(item) ? ellipsis_axes : 1;
    if (!std::holds_alternative<NewAxis>(item)) source_axis_ += count;
    if (!std::holds_alternative<std::int64_t>(item)) view_axis_ += count;
  }

  void add_indices(const Tensor& indices, const IndexItem& axis = Slice{}) {
    selector.indices.push_back(indices);
    selector.attributes.axes.push_back(view_axis_);
    selector.attributes.caller_axes.push_back(source_axis_);
    add_item(axis, 0);
  }

  void add_tensor(const Tensor& tensor) {
    if (is_integer(tensor.dtype())) return add_indices(tensor);
    if (tensor.dtype() != DType::boolean)
      fail<IndexError>("index: expected a tensor of integers or bools, got {}", tensor.dtype());
    // A mask with no axes selects from a new axis of extent 1.
    if (tensor.ndim() == 0) return add_indices(nonzero(tensor.unsqueeze(0))[0], newaxis);
    // A second ellipsis, which the basic index refuses, could lead past the last axis.
    const std::int64_t* const first = x_.shape().begin() + std::min(source_axis_, x_.ndim() - tensor.ndim());
    const Shape covered(first, first + tensor.ndim());
    for (std::size_t axis = 0; axis < covered.size(); ++axis) {
      if (tensor.shape()[axis] == covered[axis] || tensor.shape()[axis] == 0) continue;
      fail<IndexError>("index: expected a mask of shape {} from axis {} of shape {}, got {}", covered, source_axis_,
                       x_.shape(), tensor.shape());
    }
    for (const Tensor& positions : nonzero(tensor)) add_indices(positions);
  }

  const Tensor& x_;
  Index basic_;
  std::int64_t source_axis_ = 0;
  std::int64_t view_axis_ = 0;
};

/// Indices that replace an axis.
Selector across(const char* op, const Tensor& x, const Tensor& indices, std::int64_t axis) {
  axis = static_cast<std::int64_t>(normalize_axis(op, axis, x.shape().size()));
  return {{.axes = {axis}, .position = axis, .caller = op}, {indices}};
}

/// Indices that are paired with the other axes.
Selector along(const char* op, const Tensor& x, const Tensor& indices, std::int64_t axis) {
  Selector selector = across(op, x, indices, axis);
  selector.attributes.position = std::nullopt;
  return selector;
}

/// `tensor`, broadcast with `other` on every axis but one.
Tensor stretched(std::string_view op, const Tensor& tensor, const Tensor& other, std::int64_t axis) {
  Shape shape = tensor.shape();
  Shape rest = other.shape();
  if (rest.size() == shape.size()) rest[normalize_axis(op, axis, rest.size())] = 1;
  if (rest.size() != shape.size() || !broadcast_with(shape, rest)) {
    fail<ShapeError>("{}: expected shapes of one rank that broadcast except on axis {}, got {} and {}", op, axis,
                     tensor.shape(), other.shape());
  }
  return shape == tensor.shape() ? tensor : tensor.broadcast_to(shape);
}

void check_integers(std::string_view op, const Tensor& x) {
  if (!is_integer(x.dtype())) fail<DTypeError>("{}: expected integers, got {}", op, x.dtype());
}

/// Checks that a tensor holds integers that are not negative, and returns one more than the greatest.
std::int64_t class_count(std::string_view op, const Tensor& x) {
  check_integers(op, x);
  if (x.size() == 0) return 0;
  if (const Scalar least = min(x).item(); least.as<double>() < 0)
    fail<IndexError>("{}: expected no negative integer, got {}", op, least);
  const auto greatest = max(x).item<std::uint64_t>();
  if (greatest >= largest_count) fail<ShapeError>("{}: the extent for the integer {} overflows", op, greatest);
  return static_cast<std::int64_t>(greatest) + 1;
}

}  // namespace

Tensor index_get(const Tensor& x, const Subscripts& items) {
  if (is_whole_mask(x, items)) return masked_select(x, items[0].tensor());
  const SplitIndex index(x, items);
  return index.selector.indices.empty() ? index.view : index.selector.read(index.view);
}

void index_put(Tensor x, const Subscripts& items, Operand value) {
  if (is_whole_mask(x, items) && (value.is_scalar() || value.tensor().size() == 1)) {
    check_writable("index", x);
    const Tensor source = written_value("index", std::move(value), x.dtype(), 0).astype(x.dtype());
    must_record_update("index", x, source);
    x.assign(where(items[0].tensor(), source, x));
    return;
  }
  SplitIndex index(x, items);
  if (index.selector.indices.empty()) {
    index.view.assign(std::move(value));
  } else {
    index.selector.write(index.view, std::move(value));
  }
}

Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  const Tensor source = axis ? x : x.flatten();
  return across("take", source, indices, axis.value_or(0)).read(source);
}

Tensor index_add(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis) {
  return across("index_add", x, indices, axis).added(x, std::move(values));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  constexpr const char* op = "take_along_axis";
  const Tensor source = stretched(op, x, indices, axis);
  return along(op, x, stretched(op, indices, x, axis), axis).read(source);
}

void put_along_axis(Tensor x, const Tensor& indices, Operand values, std::int64_t axis) {
  constexpr const char* op = "put_along_axis";
  const Selector selector = along(op, x, stretched(op, indices, x, axis), axis);
  selector.write(std::move(x), std::move(values));
}

Tensor gather(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  return along("gather", x, indices, axis).read(x);
}

Tensor scatter(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis) {
  return along("scatter", x, indices, axis).stored(x, std::move(values));
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, Operand values, std::int64_t axis) {
  return along("scatter_add", x, indices, axis).added(x, std::move(values));
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  if (x.ndim() != 1) fail<ShapeError>("bincount: expected a vector, got shape {}", x.shape());
  if (options.minlength < 0)
    fail<ShapeError>("bincount: expected a minlength that is not negative, got {}", options.minlength);
  if (options.weights && options.weights->shape() != x.shape()) {
    fail<ShapeError>("bincount: expected weights of shape {}, got {}", x.shape(), options.weights->shape());
  }
  const Tensor weights = options.weights.value_or(ones({}, DType::int64));
  const Shape shape{std::max(class_count("bincount", x), options.minlength)};
  checked_size("bincount", shape);
  return across("bincount", x, x, 0).added(zeros({}, summed_dtype(weights.dtype())).broadcast_to(shape), weights);
}

Tensor one_hot(const Tensor& x, std::optional<std::int64_t> num_classes, DType dtype) {
  check_integers("one_hot", x);
  const Tensor classes = num_classes ? checked_not_negative(x, "one_hot: expected no negative integer, got {}") : x;
  Shape shape = x.shape();
  shape.push_back(num_classes ? *num_classes : class_count("one_hot", x));
  checked_size("one_hot", shape);
  Tensor result = zeros(shape, dtype, x.device());
  along("one_hot", result, classes.unsqueeze(-1), -1).write(result, 1);
  return result;
}

}  // namespace tenslet
