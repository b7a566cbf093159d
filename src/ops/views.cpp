#include "ops/views.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/shape_context.h"
#include "core/tape.h"
#include "layout/shape.h"
#include "layout/view_algebra.h"
#include "ops/families.h"
#include "ops/partial_gradient.h"
#include "ops/view_attributes.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;
using namespace detail::views;

template <class View>
void view_rule(ShapeContext& context) {
  const ViewLayout layout = context.attributes<View>().layout(context.op(), context.input());
  context.add_view(layout.shape, layout.strides, layout.offset);
}

void reshape_gradient(GradientContext& context) { context.set(0, context.grad().reshape(context.input_spec().shape)); }

void permute_gradient(GradientContext& context) {
  const Axes& axes = context.attributes<Permute>().axes;
  Axes inverse = axes;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    inverse[normalize_axis("permute", axes[axis], axes.size())] = static_cast<std::int64_t>(axis);
  }
  context.set(0, context.grad().permute(inverse));
}

void flip_gradient(GradientContext& context) {
  const std::optional<Axes>& axes = context.attributes<Flip>().axes;
  context.set(0, axes ? context.grad().flip(*axes) : context.grad().flip());
}

/// Passes the gradient through. The backward pass sums it over broadcast axes, and converts its dtype.
void unchanged_gradient(GradientContext& context) { context.set(0, context.grad()); }

template <class View>
constexpr OpDef view_definition(std::string_view name, void (*gradient)(GradientContext&) = partial_view_gradient) {
  return {.name = name, .shape_rule = view_rule<View>, .gradient = gradient, .flags = {.view = true}};
}

constinit const OpDef view_op = view_definition<Reshape>("view", reshape_gradient);
constinit const OpDef reshape_op = view_definition<Reshape>("reshape", reshape_gradient);
constinit const OpDef permute_op = view_definition<Permute>("permute", permute_gradient);
constinit const OpDef flip_op = view_definition<Flip>("flip", flip_gradient);
constinit const OpDef broadcast_op = view_definition<Broadcast>("broadcast_to", unchanged_gradient);
constinit const OpDef slice_op = view_definition<SliceAxis>("slice");
constinit const OpDef select_op = view_definition<Select>("select");
constinit const OpDef index_op = view_definition<BasicIndex>("index");
constinit const OpDef diagonal_op = view_definition<Diagonal>("diagonal");
constinit const OpDef unfold_op = view_definition<Unfold>("unfold");
constinit const OpDef sliding_window_op = view_definition<Unfold>("sliding_window");

constexpr std::array plain_views{&view_op,   &reshape_op, &permute_op,  &flip_op,   &broadcast_op,     &slice_op,
                                 &select_op, &index_op,   &diagonal_op, &unfold_op, &sliding_window_op};

template <std::int64_t part>
void part_rule(ShapeContext& context) {
  const TensorSpec& input = context.input();
  if (!is_complex(input.dtype)) fail<DTypeError>("{}: expected a complex dtype, got {}", context.op(), input.dtype);
  Strides strides = input.strides;
  for (std::int64_t& stride : strides) stride *= 2;
  context.add_view(real_dtype(input.dtype), input.shape, strides, part);
}

void imag_gradient(GradientContext& context) { context.set(0, complex(0, context.grad())); }

constinit const OpDef real_op{
    .name = "real", .shape_rule = part_rule<0>, .gradient = unchanged_gradient, .flags = {.view = true}};
constinit const OpDef imag_op{
    .name = "imag", .shape_rule = part_rule<1>, .gradient = imag_gradient, .flags = {.view = true}};

/// A fast path that bypasses `apply` when nothing is recorded: its lists and type erasure cost more than the view
/// itself. These views stay within their source, so they need no bounds check against the storage.
template <class View>
Tensor apply_view(const OpDef& op, const View& view, const Tensor& x) {
  if (is_recorded(x)) return apply_one(op, view, list_of(x));
  const ViewLayout layout = view.layout(op.name, impl_of(x).raw);
  return make_view(x, x.dtype(), layout.shape, layout.strides, layout.offset);
}

Axes identity_axes(const Tensor& x) {
  Axes axes = x.shape();
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// Drops the axes in the mask whose extent is 1.
Tensor without_unit_axes(const Tensor& x, const AxisMask& mask) {
  Shape shape;
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
    if (!mask[axis] || x.shape()[axis] != 1) shape.push_back(x.shape()[axis]);
  }
  return x.view(shape);
}

}  // namespace

bool detail::is_plain_view(const OpDef& op) { return std::ranges::find(plain_views, &op) != plain_views.end(); }

std::optional<ViewLayout> detail::layout_of_view(const OpDef& op, const Attributes& attributes,
                                                 const TensorSpec& source) {
  if (&op == &view_op || &op == &reshape_op) {
    ViewLayout layout{resolve_shape(op.name, attributes.as<Reshape>().shape, source.shape, source.size()), {}};
    return reshape_strides(source, layout.shape, layout.strides) ? std::optional(layout) : std::nullopt;
  }
  const RawTensor stand_in{source};
  const std::array inputs{&stand_in};
  ShapeContext context(op, attributes, inputs);
  op.shape_rule(context);
  const auto& output = ShapeAccess::outputs(context)[0];
  return ViewLayout(output.spec.shape, output.spec.strides, output.offset);
}

Tensor Tensor::view(const Shape& shape) const { return apply_view(view_op, Reshape{shape}, *this); }

Tensor Tensor::reshape(const Shape& shape) const {
  Strides strides;
  const bool viewable = impl_of(*this).row_major ||
                        reshape_strides(impl_->raw, resolve_shape("reshape", shape, this->shape(), size()), strides);
  return viewable ? apply_view(reshape_op, Reshape{shape}, *this) : apply_view(reshape_op, Reshape{shape}, copy());
}

Tensor Tensor::flatten(std::int64_t start_axis, std::int64_t end_axis) const {
  const Shape extents = ndim() == 0 ? Shape{1} : shape();
  const std::size_t first = normalize_axis("flatten", start_axis, extents.size());
  const std::size_t last = normalize_axis("flatten", end_axis, extents.size());
  if (first > last)
    fail<IndexError>("flatten: expected start_axis {} not to come after end_axis {}", start_axis, end_axis);
  Shape merged;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > first && axis <= last) {
      merged.back() *= extents[axis];
    } else {
      merged.push_back(extents[axis]);
    }
  }
  return reshape(merged);
}

Tensor Tensor::squeeze(std::int64_t axis) const {
  return without_unit_axes(*this, axis_mask("squeeze", Axes{axis}, shape().size()));
}

Tensor Tensor::squeeze_all() const { return without_unit_axes(*this, AxisMask().set()); }

Tensor Tensor::unsqueeze(std::int64_t axis) const {
  Shape longer = shape();
  longer.insert(longer.begin() + normalize_axis("unsqueeze", axis, longer.size() + 1), 1);
  checked_size("unsqueeze", longer);
  return view(longer);
}

Tensor Tensor::transpose(std::int64_t first, std::int64_t second) const {
  Axes axes = identity_axes(*this);
  std::swap(axes[normalize_axis("transpose", first, axes.size())],
            axes[normalize_axis("transpose", second, axes.size())]);
  return permute(axes);
}

Tensor Tensor::t() const {
  Axes axes = identity_axes(*this);
  std::ranges::reverse(axes);
  return permute(axes);
}

Tensor Tensor::permute(const Axes& axes) const { return apply_view(permute_op, Permute{axes}, *this); }

Tensor Tensor::slice(std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                     std::int64_t step) const {
  return apply_view(slice_op, SliceAxis{axis, {start, stop, step}}, *this);
}

Tensor Tensor::select(std::int64_t axis, std::int64_t index) const {
  return apply_view(select_op, Select{axis, index}, *this);
}

Tensor Tensor::index(const Index& items) const { return apply_view(index_op, BasicIndex{items}, *this); }

Tensor Tensor::flip(const AxisSelection& axes) const { return apply_view(flip_op, Flip{axes.listed()}, *this); }

Tensor Tensor::unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const {
  return apply_view(unfold_op, Unfold{{axis, size, step, false}}, *this);
}

Tensor Tensor::sliding_window(std::int64_t axis, std::int64_t size, std::int64_t step) const {
  return apply_view(sliding_window_op, Unfold{{axis, size, step, true}}, *this);
}

Tensor Tensor::broadcast_to(const Shape& shape) const { return apply_view(broadcast_op, Broadcast{shape}, *this); }

Tensor Tensor::diagonal(std::int64_t offset, std::int64_t axis1, std::int64_t axis2) const {
  return apply_view(diagonal_op, Diagonal{offset, axis1, axis2}, *this);
}

Tensor real(const Tensor& x) { return is_complex(x.dtype()) ? apply_one(real_op, {}, list_of(x)) : x; }

Tensor imag(const Tensor& x) {
  if (is_complex(x.dtype())) return apply_one(imag_op, {}, list_of(x));
  // A write to these zeros would be lost, so they are read-only.
  Tensor nothing = zeros_like(x);
  impl_of(nothing).storage->read_only = true;
  return nothing;
}

Tensor matrix_transpose(const Tensor& x) {
  if (x.ndim() < 2) fail<ShapeError>("matrix_transpose: expected at least 2 axes, got shape {}", x.shape());
  return x.transpose(-2, -1);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const AxisMask mask = axis_mask("squeeze", axes, x.shape().size());
  if (masked_size(x.shape(), mask) != 1)
    fail<ShapeError>("squeeze: expected extent 1 on axes {}, got shape {}", axes, x.shape());
  return without_unit_axes(x, mask);
}

void detail::register_view_ops(KernelRegistry& registry) {
  for (const OpDef* op : plain_views) registry.add(*op);
  registry.add(real_op);
  registry.add(imag_op);
}

}  // namespace tenslet
