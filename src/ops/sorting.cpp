// Sorting along an axis, and searching what is sorted.

#include "tenslet/sorting.h"

#include <array>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/check_range.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/sorting_attributes.h"

namespace tenslet {
namespace {

using namespace detail;

void check_ordered(std::string_view op, DType dtype) {
  if (is_complex(dtype)) fail<DTypeError>("{}: expected a real dtype, got {}, which has no order", op, dtype);
}

void add_sorted_output(ShapeContext& context, DType dtype) {
  const TensorSpec& input = context.input();
  check_ordered(context.op(), input.dtype);
  normalize_axis(context.op(), context.attributes<SortAttributes>().axis, input.shape.size());
  context.add_output(dtype, input.shape, input.strides);
}

void sort_rule(ShapeContext& context) { add_sorted_output(context, context.input().dtype); }
void argsort_rule(ShapeContext& context) { add_sorted_output(context, DType::int64); }

void top_k_rule(ShapeContext& context) {
  const TensorSpec& input = context.input();
  const auto& attributes = context.attributes<TopKAttributes>();
  check_ordered(context.op(), input.dtype);
  const std::size_t axis = normalize_axis(context.op(), attributes.axis, input.shape.size());
  if (attributes.k < 0 || attributes.k > input.shape[axis]) {
    fail<ShapeError>("top_k: expected k from 0 to {}, the extent of axis {}, got {}", input.shape[axis], axis,
                     attributes.k);
  }
  Shape shape = input.shape;
  shape[axis] = attributes.k;
  context.add_output(DType::int64, shape, input.strides);
}

void searchsorted_rule(ShapeContext& context) {
  const TensorSpec& sorted = context.input(0);
  const TensorSpec& values = context.input(1);
  check_ordered(context.op(), sorted.dtype);
  check_ordered(context.op(), values.dtype);
  if (sorted.shape.size() != 1)
    fail<ShapeError>("searchsorted: expected a vector to search, got shape {}", sorted.shape);
  // A narrow float would round neighbouring integers to one value.
  const bool is_mixed =
      is_floating(sorted.dtype) ? is_integer(values.dtype) : is_integer(sorted.dtype) && is_floating(values.dtype);
  context.promote_inputs(is_mixed ? DType::float64 : promote(context.op(), sorted.dtype, values.dtype));
  context.add_output(DType::int64, values.shape);
}

/// The indices are found here, which spares the forward pass the slower of the two sorts.
void sort_gradient(GradientContext& context) {
  const auto [axis, descending] = context.attributes<SortAttributes>();
  const Tensor& grad = context.grad();
  const Tensor indices = argsort(context.input(), axis, {.descending = descending});
  context.set(0, scatter(zeros({}, grad.dtype()).broadcast_to(grad.shape()), indices, grad, axis));
}

constinit const OpDef sort_op{"sort", 1, sort_rule, sort_gradient, Keep::inputs};
constinit const OpDef argsort_op{"argsort", 1, argsort_rule};
constinit const OpDef top_k_op{"top_k", 1, top_k_rule};
constinit const OpDef searchsorted_op{"searchsorted", 2, searchsorted_rule};

Tensor in_order_of(const Tensor& x, const Tensor& sorter) {
  if (!is_integer(sorter.dtype())) fail<DTypeError>("searchsorted: expected an integer sorter, got {}", sorter.dtype());
  if (sorter.shape() != x.shape())
    fail<ShapeError>("searchsorted: expected a sorter of shape {}, got {}", x.shape(), sorter.shape());
  if (x.size() == 0) return x;
  const CheckRangeAttributes range{
      .high = static_cast<double>(x.size() - 1),
      .error = CheckRangeAttributes::Error::index,
      .message = text("searchsorted: expected a sorter with indices from 0 to {}, got {{}}", x.size() - 1)};
  return take(x.detach(), checked_range(sorter, range), 0);
}

}  // namespace

Tensor sort(const Tensor& x, std::int64_t axis, const SortOptions& options) {
  return apply_one(sort_op, SortAttributes{axis, options.descending}, list_of(x));
}

Tensor argsort(const Tensor& x, std::int64_t axis, const SortOptions& options) {
  return apply_one(argsort_op, SortAttributes{axis, options.descending}, list_of(x));
}

TopKResult top_k(const Tensor& x, std::int64_t k, std::int64_t axis, const TopKOptions& options) {
  const Tensor indices = apply_one(top_k_op, TopKAttributes{k, axis, options.largest}, list_of(x));
  return {take_along_axis(x, indices, axis), indices};
}

Tensor searchsorted(const Tensor& x1, Operand x2, const SearchOptions& options) {
  Operand sorted = options.sorter && x1.ndim() == 1 ? in_order_of(x1, *options.sorter) : x1;
  TensorList inputs;
  append_operands(searchsorted_op.name, Typing::predicate, std::array{&sorted, &x2}, inputs);
  return apply_one(searchsorted_op, SearchAttributes{options.side}, std::move(inputs));
}

void detail::register_sorting_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&sort_op, &argsort_op, &top_k_op, &searchsorted_op}) registry.add(*op);
}

}  // namespace tenslet
