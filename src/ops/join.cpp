// Concatenating and splitting tensors.

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "layout/view_algebra.h"
#include "ops/families.h"
#include "ops/view_attributes.h"
#include "tenslet/manipulation.h"
#include "tenslet/op_attributes.h"

namespace tenslet {
namespace {

using namespace detail;
using views::SplitAttributes;

void concat_rule(ShapeContext& context) {
  const TensorSpec& first = context.input(0);
  const std::size_t axis = normalize_axis(context.op(), context.attributes<AxisAttributes>().axis, first.shape.size());
  DType dtype = first.dtype;
  Shape shape = first.shape;
  std::int64_t total = 0;
  for (std::size_t index = 0; index < context.input_count(); ++index) {
    const TensorSpec& input = context.input(index);
    if (input.shape.size() == shape.size()) shape[axis] = input.shape[axis];
    if (input.shape != shape) {
      fail<ShapeError>("concat: expected shapes that differ only on axis {}, got {} and, for tensor {}, {}", axis,
                       first.shape, index, input.shape);
    }
    total += shape[axis];
    if (total > largest_count) fail<ShapeError>("concat: the extent of axis {} overflows", axis);
    dtype = promote(context.op(), dtype, input.dtype);
  }
  shape[axis] = total;
  context.promote_inputs(dtype);
  context.add_output(dtype, shape, dense_strides(first.shape, first.strides));
}

void concat_gradient(GradientContext& context) {
  const std::int64_t axis = context.attributes<AxisAttributes>().axis;
  const std::size_t normalized = normalize_axis("concat", axis, context.grad().shape().size());
  Shape positions;
  std::int64_t position = 0;
  for (std::size_t input = 0; input + 1 < context.input_count(); ++input) {
    position += context.input_spec(input).shape[normalized];
    positions.push_back(position);
  }
  TensorList parts = split(context.grad(), positions, axis);
  for (std::size_t input = 0; input < parts.size(); ++input) context.set(input, std::move(parts[input]));
}

void split_rule(ShapeContext& context) {
  const auto& [axis, positions] = context.attributes<SplitAttributes>();
  const std::size_t normalized = normalize_axis(context.op(), axis, context.input().shape.size());
  std::int64_t covered = 0;
  for (std::size_t part = 0; part <= positions.size(); ++part) {
    const Slice slice{part > 0 ? positions[part - 1] : 0,
                      part < positions.size() ? std::optional(positions[part]) : std::nullopt};
    const ViewLayout layout = sliced(context.op(), context.input(), axis, slice);
    covered += layout.shape[normalized];
    if (covered > context.input().shape[normalized])
      fail<ShapeError>("split: expected positions that do not decrease, got {}", positions);
    context.add_view(layout.shape, layout.strides, layout.offset);
  }
}

void split_gradient(GradientContext& context) {
  TensorList parts;
  for (std::size_t output = 0; output < context.output_count(); ++output) parts.push_back(context.grad(output));
  context.set(0, concat(parts, context.attributes<SplitAttributes>().axis));
}

constinit const OpDef concat_op{"concat", OpDef::variadic, concat_rule, concat_gradient};
constinit const OpDef split_op{
    .name = "split", .shape_rule = split_rule, .gradient = split_gradient, .flags = {.view = true}};

}  // namespace

Tensor concat(const TensorList& tensors, std::int64_t axis) {
  return apply_one(concat_op, AxisAttributes{axis}, tensors);
}

Tensor stack(const TensorList& tensors, std::int64_t axis) {
  if (tensors.empty()) fail<ShapeError>("stack: expected at least one tensor, got none");
  const Shape& shape = tensors[0].shape();
  normalize_axis("stack", axis, shape.size() + 1);
  TensorList slices;
  for (const Tensor& tensor : tensors) {
    if (tensor.shape() != shape) {
      fail<ShapeError>("stack: expected equal shapes, got {} and, for tensor {}, {}", shape, slices.size(),
                       tensor.shape());
    }
    slices.push_back(tensor.unsqueeze(axis));
  }
  return concat(slices, axis);
}

TensorList split(const Tensor& x, const Shape& positions, std::int64_t axis) {
  return apply(split_op, SplitAttributes{axis, positions}, list_of(x));
}

TensorList split(const Tensor& x, std::int64_t sections, std::int64_t axis) {
  const std::int64_t extent = x.shape()[normalize_axis("split", axis, x.shape().size())];
  if (sections < 1 || sections > largest_count || extent % sections != 0) {
    fail<ShapeError>("split: cannot divide axis {}, of extent {}, into {} equal parts", axis, extent, sections);
  }
  Shape positions;
  positions.reserve(static_cast<std::size_t>(sections));
  for (std::int64_t part = 1; part < sections; ++part) positions.push_back(part * (extent / sections));
  return split(x, positions, axis);
}

TensorList unstack(const Tensor& x, std::int64_t axis) {
  const std::int64_t extent = x.shape()[normalize_axis("unstack", axis, x.shape().size())];
  // One split has one gradient, where selecting each position would make a tensor of zeros for each.
  TensorList parts = extent == 0 ? TensorList() : split(x, extent, axis);
  for (Tensor& part : parts) part = part.squeeze(axis);
  return parts;
}

void detail::register_join_ops(KernelRegistry& registry) {
  registry.add(concat_op);
  registry.add(split_op);
}

}  // namespace tenslet
