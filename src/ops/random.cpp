#include "tenslet/random.h"

#include <cmath>

#include "base/fail.h"
#include "base/immortal.h"
#include "base/platform/system.h"
#include "core/call.h"
#include "core/trace.h"
#include "ops/draw_counter.h"
#include "ops/families.h"
#include "tenslet/op_attributes.h"

namespace tenslet {
namespace {

using namespace detail;

const RandomAttributes& add_draw(ShapeContext& context, bool floating) {
  const auto& attributes = context.attributes<RandomAttributes>();
  if (floating ? !is_floating(attributes.dtype) : !is_integer(attributes.dtype)) {
    fail<DTypeError>("{}: expected {} dtype, got {}", context.op(), floating ? "a floating" : "an integer",
                     attributes.dtype);
  }
  if (context.input_count() != 0) {
    check_optional_counter(context, 0);
    // The kernel is chosen by the result's dtype, not the counter's.
    context.promote_inputs(attributes.dtype, 0);
  }
  context.add_output(attributes.dtype, attributes.shape);
  return attributes;
}

void uniform_rule(ShapeContext& context) {
  const RandomAttributes& attributes = add_draw(context, true);
  const auto low = attributes.first.as<double>();
  const auto high = attributes.second.as<double>();
  if (!std::isfinite(high - low) || low > high)
    fail<ArgumentError>("uniform: expected a finite range with low <= high, got {} and {}", low, high);
}

void normal_rule(ShapeContext& context) {
  const auto scale = add_draw(context, true).second.as<double>();
  if (!(scale >= 0)) fail<ArgumentError>("normal: expected a scale that is not negative, got {}", scale);
}

bool is_less(const Scalar& left, const Scalar& right) {
  if (left.dtype() != right.dtype()) return right.dtype() == DType::uint64;
  return left.dtype() == DType::uint64 ? left.as<std::uint64_t>() < right.as<std::uint64_t>()
                                       : left.as<std::int64_t>() < right.as<std::int64_t>();
}

void check_integer_bounds(const Scalar& low, const Scalar& high) {
  if (!is_integer(low.dtype()) || !is_integer(high.dtype()))
    fail<DTypeError>("integers: expected integer bounds, got {} and {}", low, high);
}

void integers_rule(ShapeContext& context) {
  const RandomAttributes& attributes = add_draw(context, false);
  check_integer_bounds(attributes.first, attributes.second);
  check_scalar_fits(context.op(), attributes.first, attributes.dtype);
  check_scalar_fits(context.op(), attributes.second, attributes.dtype);
  if (is_less(attributes.second, attributes.first)) fail<ArgumentError>("integers: the range is empty");
}

void permutation_rule(ShapeContext& context) {
  const RandomAttributes& attributes = add_draw(context, false);
  if (attributes.shape.size() != 1)
    fail<ShapeError>("permutation: expected one extent, got shape {}", attributes.shape);
  check_scalar_fits(context.op(), std::max<std::int64_t>(attributes.shape[0] - 1, 0), attributes.dtype);
}

constinit const OpDef uniform_op{
    .name = "uniform", .input_count = OpDef::variadic, .shape_rule = uniform_rule, .flags = {.random = true}};
constinit const OpDef normal_op{
    .name = "normal", .input_count = OpDef::variadic, .shape_rule = normal_rule, .flags = {.random = true}};
constinit const OpDef integers_op{
    .name = "integers", .input_count = OpDef::variadic, .shape_rule = integers_rule, .flags = {.random = true}};
constinit const OpDef permutation_op{
    .name = "permutation", .input_count = OpDef::variadic, .shape_rule = permutation_rule, .flags = {.random = true}};

Tensor draw(const OpDef& op, RandomAttributes attributes, const RandomOptions& options) {
  attributes.dtype = options.dtype.value_or(attributes.dtype);
  const DeviceScope scope(options.device);
  // The shape rule runs first, so that a refused draw leaves the generator as it was.
  const Attributes unseeded = attributes;
  const TensorList no_inputs;
  const Call check(op, unseeded, no_inputs);

  Generator& generator = options.generator != nullptr ? *options.generator : default_generator();
  attributes.seed = generator.seed();
  attributes.draw = generator.next_draw();
  return apply_one(op, std::move(attributes), {});
}

}  // namespace

std::uint64_t Generator::next_draw() {
  if (active_tracer != nullptr) active_tracer->draw();
  return draws_++;
}

Generator& default_generator() {
  return detail::immortal([] { return Generator(entropy_seed()); });
}

void manual_seed(std::uint64_t seed) { default_generator() = Generator(seed); }

Tensor random::uniform(double low, double high, const Shape& size, const RandomOptions& options) {
  return draw(uniform_op, {size, DType::float32, low, high}, options);
}

Tensor random::normal(double loc, double scale, const Shape& size, const RandomOptions& options) {
  return draw(normal_op, {size, DType::float32, loc, scale}, options);
}

Tensor random::integers(Scalar low, Scalar high, const Shape& size, const RandomOptions& options) {
  check_integer_bounds(low, high);
  if (!is_less(low, high)) fail<ArgumentError>("integers: expected low < high, got {} and {}", low, high);
  const Scalar last =
      high.dtype() == DType::uint64 ? Scalar(high.as<std::uint64_t>() - 1) : Scalar(high.as<std::int64_t>() - 1);
  return draw(integers_op, {size, DType::int64, low, last}, options);
}

Tensor random::permutation(std::int64_t n, const RandomOptions& options) {
  return draw(permutation_op, {{n}, DType::int64}, options);
}

Tensor rand(const Shape& shape, const RandomOptions& options) { return random::uniform(0, 1, shape, options); }
Tensor randn(const Shape& shape, const RandomOptions& options) { return random::normal(0, 1, shape, options); }

void detail::register_random_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&uniform_op, &normal_op, &integers_op, &permutation_op}) registry.add(*op);
}

}  // namespace tenslet
