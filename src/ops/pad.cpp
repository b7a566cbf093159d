#include "base/fail.h"
#include "core/call.h"
#include "layout/padding.h"
#include "layout/shape.h"
#include "ops/families.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"

namespace tenslet {
namespace {

using namespace detail;

void pad_rule(ShapeContext& context) {
  const auto& [before, after, mode, value] = context.attributes<PadAttributes>();
  const TensorSpec& input = context.input();
  if (before.size() != input.shape.size() || after.size() != input.shape.size()) {
    fail<ShapeError>("pad: expected widths for each axis of shape {}, or one pair for all, got {} pairs", input.shape,
                     before.size());
  }
  check_scalar_fits(context.op(), value, input.dtype);
  Shape shape = input.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::min(before[axis], after[axis]) < 0 || std::max(before[axis], after[axis]) > largest_count) {
      fail<ShapeError>("pad: expected widths that are not negative and do not overflow, got {} and {} for axis {}",
                       before[axis], after[axis], axis);
    }
    shape[axis] += before[axis] + after[axis];
    if (mode != PadMode::constant && input.shape[axis] == 0 && shape[axis] > 0) {
      fail<ShapeError>("pad: axis {} is empty, so only a constant can pad it", axis);
    }
  }
  context.add_output(input.dtype, shape, dense_strides(input.shape, input.strides));
}

void pad_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<PadAttributes>();
  const Shape& shape = context.input_spec().shape;
  Tensor gradient = context.grad();
  for (std::size_t index = 0; index < shape.size(); ++index) {
    const auto axis = static_cast<std::int64_t>(index);
    const std::int64_t before = attributes.before[index];
    const std::int64_t padded = gradient.size(axis);
    if (padded == shape[index]) continue;
    Tensor interior = gradient.slice(axis, before, before + shape[index]);
    if (attributes.mode != PadMode::constant) {
      // Each padding element adds its gradient to the element that it copied.
      std::vector<std::int64_t> sources;
      for (std::int64_t position = -before; position < padded - before; ++position) {
        if (position < 0 || position >= shape[index])
          sources.push_back(padding_source(position, shape[index], attributes.mode));
      }
      const Tensor border =
          concat({gradient.slice(axis, 0, before), gradient.slice(axis, before + shape[index])}, axis);
      interior = index_add(interior, tensor(std::move(sources)), border, axis);
    }
    gradient = interior;
  }
  context.set(0, gradient);
}

constinit const OpDef pad_op{"pad", 1, pad_rule, pad_gradient};

}  // namespace

Tensor pad(const Tensor& x, const std::vector<PadWidth>& widths, PadMode mode, Scalar value) {
  PadAttributes attributes{.mode = mode, .value = value};
  const bool repeated = widths.size() == 1;
  for (std::size_t axis = 0; axis < (repeated ? x.shape().size() : widths.size()); ++axis) {
    attributes.before.push_back(widths[repeated ? 0 : axis].before);
    attributes.after.push_back(widths[repeated ? 0 : axis].after);
  }
  return apply_one(pad_op, std::move(attributes), list_of(x));
}

Tensor pad_to(const Tensor& x, const Shape& shape, Scalar value) {
  checked_size("pad_to", shape);
  check_scalar_fits("pad_to", value, x.dtype());
  Shape current = x.shape();
  while (current.size() < shape.size()) current.insert(current.begin(), 1);
  std::vector<PadWidth> widths;
  for (std::size_t axis = 0; axis < current.size(); ++axis) {
    if (current.size() > shape.size() || shape[axis] < current[axis]) {
      fail<ShapeError>("pad_to: expected a shape no smaller than {}, got {}", x.shape(), shape);
    }
    widths.push_back({0, shape[axis] - current[axis]});
  }
  return pad(x.view(current), widths, PadMode::constant, value);
}

void detail::register_pad_ops(KernelRegistry& registry) { registry.add(pad_op); }

}  // namespace tenslet
