#include "ops/strided.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/tape.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "ops/families.h"
#include "ops/partial_gradient.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/op_attributes.h"
#include "tenslet/unary.h"

namespace tenslet::detail {
namespace {

/// `as_strided` of a view can reach storage outside that view. The view's root (base tensor) is then a second input,
/// which receives the gradient of those elements.
struct AsStrided {
  ViewLayout layout;
  std::int64_t root_offset = 0;

  auto fields() const { return std::tie(layout, root_offset); }
};

void as_strided_rule(ShapeContext& context) {
  const ViewLayout& layout = context.attributes<AsStrided>().layout;
  context.add_view(layout.shape, layout.strides, layout.offset);
}

/// How many elements of a layout lie at each address.
Tensor coverage(const StorageWindow& window, const ViewLayout& layout) {
  return window.scatter(ones({}).broadcast_to(layout.shape), layout);
}

/// Reads a layout's gradient from the window. Elements that alias one address split its gradient equally.
Tensor gradient_at(const StorageWindow& window, const Tensor& memory, const ViewLayout& layout) {
  const Tensor gradient = window.view(memory, layout);
  return overlaps_itself(layout.shape, layout.strides) ? gradient / window.view(coverage(window, layout), layout)
                                                       : gradient;
}

void as_strided_gradient(GradientContext& context) {
  if (region_of_as_strided(*PassContext::of(context).node())) return partial_view_gradient(context);
  if (context.grad().size() == 0) return;
  const auto& [result, root_offset] = context.attributes<AsStrided>();
  const ViewLayout source{context.input_spec().shape, context.input_spec().strides};
  const TensorSpec& last = context.input_spec(context.input_count() - 1);
  const ViewLayout root{last.shape, last.strides, root_offset};
  const StorageWindow window({source, result, root});
  const Tensor memory = window.scatter(context.grad(), result);
  context.set(0, gradient_at(window, memory, source));
  if (context.input_count() > 1)
    context.set(1, gradient_at(window, where(coverage(window, source) == 0, memory, 0), root));
}

void scatter_strided_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ScatterStridedAttributes>();
  const TensorSpec& input = context.input();
  context.add_output(input.dtype, {attributes.size});
  const OffsetRange span = checked_span(context.op(), input.shape, attributes.strides);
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

constinit const OpDef as_strided_op{.name = "as_strided",
                                    .input_count = OpDef::variadic,
                                    .shape_rule = as_strided_rule,
                                    .gradient = as_strided_gradient,
                                    .flags = {.view = true}};
constinit const OpDef scatter_strided_op{
    .name = "scatter_strided", .shape_rule = scatter_strided_rule, .gradient = scatter_strided_gradient};

}  // namespace

Tensor strided_view(const Tensor& x, ViewLayout layout) {
  return apply_one(as_strided_op, AsStrided{std::move(layout)}, list_of(x));
}

Tensor taken_again(const Tensor& view) {
  const Tensor& root = root_of(view);
  if (view.dtype() == root.dtype()) return root.as_strided(view.shape(), view.strides(), view.offset());

  bool is_part = is_complex(root.dtype()) && view.dtype() == real_dtype(root.dtype());
  Strides strides = view.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    is_part = is_part && (strides[axis] % 2 == 0 || view.shape()[axis] <= 1);
    strides[axis] /= 2;
  }
  if (!is_part) {
    fail<AutogradError>("view: one of {} cannot follow a recorded write to its base, of {}; take the view again",
                        view.dtype(), root.dtype());
  }
  const Tensor numbers = root.as_strided(view.shape(), strides, view.offset() / 2);
  return view.offset() % 2 == 0 ? real(numbers) : imag(numbers);
}

std::optional<ViewLayout> region_of_as_strided(const Node& node) {
  if (node.op != &as_strided_op || node.inputs.size() != 1 || !is_dense(node.inputs[0].spec)) return std::nullopt;
  const ViewLayout& layout = node.attributes.as<AsStrided>().layout;
  const OffsetRange span = checked_span("as_strided", layout.shape, layout.strides);
  const bool is_inside = layout.offset + span.low >= 0 && layout.offset + span.high < node.inputs[0].spec.size();
  return is_inside ? std::optional(layout) : std::nullopt;
}

Tensor scatter_strided(const Tensor& x, const Strides& strides, std::int64_t offset, std::int64_t size) {
  return apply_one(scatter_strided_op, ScatterStridedAttributes{strides, offset, size}, list_of(x));
}

StorageWindow::StorageWindow(std::initializer_list<ViewLayout> layouts) {
  std::int64_t end = 0;
  for (const ViewLayout& layout : layouts) {
    const OffsetRange span = checked_span("as_strided", layout.shape, layout.strides);
    begin_ = std::min(begin_, layout.offset + span.low);
    end = std::max(end, layout.offset + span.high + 1);
  }
  size_ = end - begin_;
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
  const std::int64_t own_offset = this->offset();
  detail::AsStrided attributes{{shape, strides, offset.value_or(own_offset) - own_offset}};
  TensorList inputs{*this};
  if (const Tensor& root = detail::root_of(*this); requires_grad() && !detail::same_tensor(root, *this)) {
    if (root.dtype() != dtype()) {
      detail::fail<AutogradError>(
          "as_strided: cannot record it for the real or imaginary part of a tensor; copy the part first");
    }
    inputs.push_back(root);
    attributes.root_offset = root.offset() - own_offset;
  }
  return detail::apply_one(detail::as_strided_op, attributes, std::move(inputs));
}
