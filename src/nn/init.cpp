// The first values of parameters, and the checks on the options that shape them.

#include "tenslet/nn/init.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "layout/shape.h"
#include "nn/construction.h"
#include "tenslet/autograd.h"
#include "tenslet/creation.h"

namespace tenslet {
namespace {

using namespace detail;

thread_local constinit bool drawing_weights = true;

/// A uniform distribution reaches this many deviations from its mean.
constexpr double uniform_reach = std::numbers::sqrt3;

RandomOptions draw_for(std::string_view op, const Tensor& tensor, Generator* generator) {
  return {checked_floating(op, tensor.dtype()), generator, tensor.device()};
}

Tensor fill(Tensor tensor, Operand value) {
  const NoGrad no_grad;
  tensor.assign(std::move(value));
  return tensor;
}

/// The fan of one of the first two axes, and at least 1, since an empty tensor has nothing to scale.
double fan_of(std::string_view op, const Tensor& tensor, std::size_t axis) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2) fail<ShapeError>("{}: expected at least 2 axes, got shape {}", op, shape);
  const std::int64_t fan = tensor.size() == 0 ? 1 : tensor.size() / shape[1 - axis];
  return static_cast<double>(fan);
}

double xavier_deviation(std::string_view op, const Tensor& tensor, const nn::init::XavierOptions& options) {
  return options.gain * std::sqrt(2 / (fan_of(op, tensor, 0) + fan_of(op, tensor, 1)));
}

double kaiming_deviation(std::string_view op, const Tensor& tensor, const nn::init::KaimingOptions& options) {
  const double fan = fan_of(op, tensor, options.mode == nn::init::FanMode::fan_in ? 1 : 0);
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan);
}

}  // namespace

namespace nn::init {

Tensor constant_(Tensor tensor, Scalar val) { return fill(std::move(tensor), val); }
Tensor zeros_(Tensor tensor) { return fill(std::move(tensor), 0); }
Tensor ones_(Tensor tensor) { return fill(std::move(tensor), 1); }

Tensor uniform_(Tensor tensor, double a, double b, const DrawOptions& options) {
  Tensor values = random::uniform(a, b, tensor.shape(), draw_for("uniform_", tensor, options.generator));
  return fill(std::move(tensor), std::move(values));
}

Tensor normal_(Tensor tensor, double mean, double std, const DrawOptions& options) {
  Tensor values = random::normal(mean, std, tensor.shape(), draw_for("normal_", tensor, options.generator));
  return fill(std::move(tensor), std::move(values));
}

double calculate_gain(Nonlinearity nonlinearity, std::optional<double> param) {
  const double slope = param.value_or(0.01);
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + slope * slope));
    case Nonlinearity::selu: return 0.75;
    default: return 1;
  }
}

Tensor xavier_uniform_(Tensor tensor, const XavierOptions& options) {
  const double bound = uniform_reach * xavier_deviation("xavier_uniform_", tensor, options);
  return uniform_(std::move(tensor), -bound, bound, {options.generator});
}

Tensor xavier_normal_(Tensor tensor, const XavierOptions& options) {
  const double deviation = xavier_deviation("xavier_normal_", tensor, options);
  return normal_(std::move(tensor), 0, deviation, {options.generator});
}

Tensor kaiming_uniform_(Tensor tensor, const KaimingOptions& options) {
  const double bound = uniform_reach * kaiming_deviation("kaiming_uniform_", tensor, options);
  return uniform_(std::move(tensor), -bound, bound, {options.generator});
}

Tensor kaiming_normal_(Tensor tensor, const KaimingOptions& options) {
  const double deviation = kaiming_deviation("kaiming_normal_", tensor, options);
  return normal_(std::move(tensor), 0, deviation, {options.generator});
}

}  // namespace nn::init

namespace detail {

std::int64_t checked_count(std::string_view layer, std::string_view argument, std::int64_t value, std::int64_t least) {
  if (value < least || value > largest_count)
    fail<ShapeError>("{}: expected {} to be from {} to 2^58, got {}", layer, argument, least, value);
  return value;
}

double checked_probability(std::string_view layer, std::string_view argument, double value) {
  if (!(value >= 0 && value <= 1)) fail<ArgumentError>("{}: expected {} from 0 to 1, got {}", layer, argument, value);
  return value;
}

DType checked_floating(std::string_view layer, DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected a floating dtype, got {}", layer, dtype);
  return dtype;
}

double checked_eps(std::string_view layer, double eps) {
  if (!(eps >= 0)) fail<ArgumentError>("{}: expected an eps that is not negative, got {}", layer, eps);
  return eps;
}

Shape checked_normalized_shape(std::string_view layer, const Shape& shape) {
  if (shape.empty()) fail<ShapeError>("{}: expected a normalized_shape with an axis, got none", layer);
  for (const std::int64_t extent : shape) checked_count(layer, "normalized_shape", extent, 0);
  return shape;
}

void check_heads(std::int64_t embed_dim, std::int64_t num_heads) {
  constexpr std::string_view layer = "MultiheadAttention";
  checked_count(layer, "embed_dim", embed_dim, 1);
  if (embed_dim % checked_count(layer, "num_heads", num_heads, 1) != 0)
    fail<ShapeError>("{}: expected an embed_dim that divides into {} heads, got {}", layer, num_heads, embed_dim);
}

void check_matrix(std::string_view layer, std::string_view what, const Tensor& weight) {
  if (!weight.defined()) fail<ArgumentError>("{}: expected a tensor for {}, got none", layer, what);
  if (weight.ndim() != 2) fail<ShapeError>("{}: expected a matrix for {}, got shape {}", layer, what, weight.shape());
}

void check_dtype(std::string_view layer, std::string_view what, const Tensor& tensor, const Tensor& weight) {
  if (tensor.dtype() != weight.dtype()) {
    fail<DTypeError>("{}: expected {} to have the weights' dtype, {}, got {}; convert one of them", layer, what,
                     weight.dtype(), tensor.dtype());
  }
}

bool set_drawing_weights(bool drawing) { return std::exchange(drawing_weights, drawing); }

Tensor uniform_parameter(const Shape& shape, double bound, DType dtype, const std::optional<Strides>& strides) {
  Tensor values = drawing_weights ? random::uniform(-bound, bound, shape, {dtype}) : empty(shape, dtype);
  if (strides) values = fill(allocate_tensor({dtype, shape, *strides}), values);
  return values.set_requires_grad();
}

Tensor normal_parameter(const Shape& shape, double deviation, DType dtype) {
  return (drawing_weights ? random::normal(0, deviation, shape, {dtype}) : empty(shape, dtype)).set_requires_grad();
}

Tensor constant_parameter(const Shape& shape, double value, DType dtype) {
  return full(shape, value, dtype).set_requires_grad();
}

double fan_bound(std::int64_t fan) { return fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0; }

double glorot_bound(std::int64_t rows, std::int64_t columns) {
  return std::sqrt(6 / static_cast<double>(rows + columns));
}

Strides filter_strides(const Shape& shape) {
  Strides strides(shape);
  std::int64_t step = 1;
  for (std::size_t place = 0; place < shape.size(); ++place) {
    const std::size_t axis = place < 2 ? place : shape.size() + 1 - place;
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string printed(const Shape& values) {
  const std::string list = to_string(values);
  return text("({}{})", list.substr(1, list.size() - 2), values.size() == 1 ? "," : "");
}

std::string printed(std::optional<double> value) { return value ? text("{}", *value) : "None"; }

}  // namespace detail
}  // namespace tenslet
