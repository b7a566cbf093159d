#include "tenslet/creation.h"

#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "core/copy.h"
#include "layout/shape.h"
#include "ops/families.h"
#include "tenslet/manipulation.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

/// Holds any int64 or uint64, and the difference of two.
__extension__ using WideInteger = __int128;

void arange_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<ArangeAttributes>();
  if (attributes.dtype == DType::boolean) fail<DTypeError>("arange: expected a numeric dtype, got bool");
  context.add_output(attributes.dtype, {attributes.count});
}

void shape_rule(ShapeContext& context) {
  const DType dtype = context.attributes<ShapeAttributes>().dtype;
  if (dtype != DType::int32 && dtype != DType::int64)
    fail<DTypeError>("shape_of: expected int32 or int64, got {}", dtype);
  const Shape& shape = context.input().shape;
  for (const std::int64_t extent : shape) {
    if (!scalar_fits(extent, dtype))
      fail<ShapeError>("shape_of: shape {} does not fit {}; ask for int64", shape, dtype);
  }
  context.add_output(dtype, {static_cast<std::int64_t>(shape.size())});
}

constinit const OpDef arange_op{"arange", 0, arange_rule};
constinit const OpDef shape_op{"shape", 1, shape_rule};

Tensor filled(std::string_view op, const Shape& shape, const Scalar& value, DType dtype) {
  checked_size(op, shape);
  check_scalar_fits(op, value, dtype);
  Tensor result = empty(shape, dtype);
  if (result.size() == 1) {
    value.store(dtype, impl_of(result).raw.data);
  } else {
    copy_into(result, scalar_tensor(value, dtype));
  }
  return result;
}

WideInteger widen(const Scalar& value) {
  return value.dtype() == DType::uint64 ? WideInteger{value.as<std::uint64_t>()}
                                        : WideInteger{value.as<std::int64_t>()};
}

std::int64_t integer_count(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype) {
  const WideInteger stride = widen(step);
  const WideInteger count = (widen(stop) - widen(start) + stride + (stride > 0 ? -1 : 1)) / stride;
  if (count <= 0) return 0;
  const WideInteger last = widen(start) + (count - 1) * stride;
  check_scalar_fits("arange", start, dtype);
  check_scalar_fits(
      "arange", last < 0 ? Scalar(static_cast<std::int64_t>(last)) : Scalar(static_cast<std::uint64_t>(last)), dtype);
  return static_cast<std::int64_t>(std::min(count, WideInteger{largest_count} + 1));
}

std::int64_t floating_count(double start, double stop, double step) {
  const double count = std::ceil((stop - start) / step);
  if (std::isnan(count) || !std::isfinite(start) || !std::isfinite(step)) {
    fail<ArgumentError>("arange: expected finite numbers, got {}, {} and {}", start, stop, step);
  }
  return static_cast<std::int64_t>(std::clamp(count, 0.0, 2.0 * static_cast<double>(largest_count)));
}

}  // namespace

Tensor zeros(const Shape& shape, DType dtype) { return filled("zeros", shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return filled("ones", shape, 1, dtype); }

Tensor full(const Shape& shape, Scalar value, std::optional<DType> dtype) {
  return filled("full", shape, value, dtype.value_or(default_dtype(value)));
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype) { return empty(x.shape(), dtype.value_or(x.dtype())); }
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 0, dtype); }
Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, 1, dtype); }

Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype) {
  return filled("full_like", x.shape(), value, dtype.value_or(x.dtype()));
}

Tensor eye(std::int64_t n_rows, const EyeOptions& options) {
  Tensor result = filled("eye", {n_rows, options.n_cols.value_or(n_rows)}, 0, options.dtype);
  copy_into(result.diagonal(options.k), scalar_tensor(1, options.dtype));
  return result;
}

Tensor arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) {
  if (step.as<double>() == 0) fail<ShapeError>("arange: expected a step that is not 0");
  const bool integral = !is_floating(start.dtype()) && !is_floating(stop.dtype()) && !is_floating(step.dtype());
  ArangeAttributes attributes{start, step, 0, dtype.value_or(integral ? DType::int64 : DType::float32)};
  if (integral) {
    attributes.count = integer_count(start, stop, step, attributes.dtype);
  } else {
    attributes.count = floating_count(start.as<double>(), stop.as<double>(), step.as<double>());
  }
  // 64-bit integer arithmetic wraps, which is right for an integer result alone.
  if (!integral || !is_integer(attributes.dtype)) attributes.start = start.as<double>();
  return apply_one(arange_op, attributes, {});
}

Tensor arange(Scalar stop, std::optional<DType> dtype) { return arange(0, stop, 1, dtype); }

Tensor linspace(double start, double stop, std::int64_t num, const LinspaceOptions& options) {
  checked_size("linspace", {num});
  if (options.dtype == DType::boolean) fail<DTypeError>("linspace: expected a numeric dtype, got bool");
  if (is_integer(options.dtype))
    return floor(linspace(start, stop, num, {options.endpoint, DType::float64})).astype(options.dtype);

  const auto intervals = static_cast<double>(std::max<std::int64_t>(options.endpoint ? num - 1 : num, 1));
  const double step = std::isfinite(stop - start) ? (stop - start) / intervals : stop / intervals - start / intervals;
  Tensor result = apply_one(arange_op, ArangeAttributes{start, step, num, options.dtype}, {});
  // The ends are exact, whatever the step's rounding.
  if (num > 0) copy_into(result.select(0, 0), scalar_tensor(start, options.dtype));
  if (num > 1 && options.endpoint) copy_into(result.select(0, -1), scalar_tensor(stop, options.dtype));
  return result;
}

Tensor shape_of(const Tensor& x, DType dtype) { return apply_one(shape_op, ShapeAttributes{dtype}, list_of(x)); }

void detail::register_creation_ops(KernelRegistry& registry) {
  registry.add(arange_op);
  registry.add(shape_op);
}

}  // namespace tenslet
