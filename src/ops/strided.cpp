#include "ops/strided.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "ops/families.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

void as_strided_rule(ShapeContext& context) {
  const auto& layout = context.attributes<ViewLayout>();
  context.add_view(layout.shape, layout.strides, layout.offset);
}

void as_strided_gradient(GradientContext& context) {
  const TensorSpec& input = context.input_spec();
  if (input.size() == 0 || context.grad().size() == 0) return;
  const ViewLayout source{input.shape, input.strides};
  const auto& result = context.attributes<ViewLayout>();
  const StorageWindow window(source, result);
  Tensor gradient = window.view(window.scatter(context.grad(), result), source);
  if (overlaps_itself(input.shape, input.strides)) {
    // Elements of the input at one address share that address's gradient.
    gradient = gradient / window.view(window.scatter(ones(input.shape, computed_dtype(input.dtype)), source), source);
  }
  context.set(0, gradient);
}

void scatter_strided_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ScatterStridedAttributes>();
  const TensorSpec& input = context.input();
  if (!is_floating(input.dtype)) fail<DTypeError>("{}: expected a floating dtype, got {}", context.op(), input.dtype);
  context.add_output(input.dtype, {attributes.size});
  const Span span = checked_span(context.op(), input.shape, attributes.strides);
  if (input.size() > 0 && (attributes.offset < -span.low || attributes.offset >= attributes.size - span.high)) {
    fail<ShapeError>("{}: shape {} with strides {} at offset {} does not fit in {} elements", context.op(), input.shape,
                     attributes.strides, attributes.offset, attributes.size);
  }
}

void scatter_strided_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<ScatterStridedAttributes>();
  context.set(0, strided_view(context.grad().contiguous(),
                              {context.input_spec().shape, attributes.strides, attributes.offset}));
}

constinit const OpDef as_strided_op{
    .name = "as_strided", .shape_rule = as_strided_rule, .gradient = as_strided_gradient, .flags = {.view = true}};
constinit const OpDef scatter_strided_op{
    .name = "scatter_strided", .shape_rule = scatter_strided_rule, .gradient = scatter_strided_gradient};

}  // namespace

Tensor strided_view(const Tensor& x, ViewLayout layout) {
  return apply_one(as_strided_op, std::move(layout), list_of(x));
}

Tensor scatter_strided(const Tensor& x, const Strides& strides, std::int64_t offset, std::int64_t size) {
  return apply_one(scatter_strided_op, ScatterStridedAttributes{strides, offset, size}, list_of(x));
}

StorageWindow::StorageWindow(const ViewLayout& first, const ViewLayout& second) {
  const Span first_span = checked_span("as_strided", first.shape, first.strides);
  const Span second_span = checked_span("as_strided", second.shape, second.strides);
  begin_ = std::min(first.offset + first_span.low, second.offset + second_span.low);
  size_ = std::max(first.offset + first_span.high, second.offset + second_span.high) + 1 - begin_;
}

Tensor StorageWindow::scatter(const Tensor& values, const ViewLayout& layout) const {
  return scatter_strided(values, layout.strides, layout.offset - begin_, size_);
}

Tensor StorageWindow::view(const Tensor& window, const ViewLayout& layout) const {
  return strided_view(window, {layout.shape, layout.strides, layout.offset - begin_});
}

void register_strided_ops(KernelRegistry& registry) {
  registry.add(as_strided_op);
  registry.add(scatter_strided_op);
}

}  // namespace tenslet::detail

tenslet::Tensor tenslet::Tensor::as_strided(const Shape& shape, const Strides& strides,
                                            std::optional<std::int64_t> offset) const {
  if (offset && (*offset < 0 || *offset > detail::largest_count)) {
    detail::fail<ShapeError>("as_strided: offset {} is outside the storage", *offset);
  }
  return detail::strided_view(*this, {shape, strides, offset ? *offset - this->offset() : 0});
}
