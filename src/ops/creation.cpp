#include "tenslet/creation.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "core/copy.h"
#include "layout/shape.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "tenslet/binary.h"
#include "tenslet/manipulation.h"
#include "tenslet/op_attributes.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

using namespace detail;

using Complex = std::complex<double>;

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

Tensor filled(std::string_view op, const Shape& shape, const Scalar& value, DType dtype, std::optional<Device> device) {
  checked_size(op, shape);
  check_scalar_fits(op, value, dtype);
  Tensor result = allocate_tensor({dtype, shape, row_major_strides(shape)}, device ? *device : default_device(), op);
  if (result.size() == 1 && !is_off_cpu(result)) {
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

/// Checks the arguments of `linspace` and its kin, and returns the result's dtype.
DType spaced_dtype(std::string_view op, const Scalar& start, const Scalar& stop, std::int64_t num,
                   std::optional<DType> asked) {
  checked_size(op, {num});
  const DType dtype = asked.value_or(promote_scalar(start, promote_scalar(stop, DType::float32)));
  if (dtype == DType::boolean) fail<DTypeError>("{}: expected a numeric dtype, got bool", op);
  if (!is_complex(dtype) && (is_complex(start.dtype()) || is_complex(stop.dtype()))) {
    fail<DTypeError>("{}: expected real ends for {}, got {} and {}", op, dtype, start, stop);
  }
  return dtype;
}

DType widest_of_kind(DType dtype) { return is_complex(dtype) ? DType::complex128 : DType::float64; }

/// The ends are exact, whatever the rounding of the steps between them.
Tensor with_exact_ends(Tensor values, const Scalar& start, const Scalar& stop, bool endpoint) {
  if (values.size() > 0) copy_into(values.select(0, 0), scalar_tensor(start, values.dtype()));
  if (values.size() > 1 && endpoint) copy_into(values.select(0, -1), scalar_tensor(stop, values.dtype()));
  return values;
}

}  // namespace

Tensor zeros(const Shape& shape, DType dtype, std::optional<Device> device) {
  return filled("zeros", shape, 0, dtype, device);
}

Tensor ones(const Shape& shape, DType dtype, std::optional<Device> device) {
  return filled("ones", shape, 1, dtype, device);
}

Tensor full(const Shape& shape, Scalar value, std::optional<DType> dtype, std::optional<Device> device) {
  return filled("full", shape, value, dtype.value_or(default_dtype(value)), device);
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  return empty(x.shape(), dtype.value_or(x.dtype()), device.value_or(x.device()));
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  return full_like(x, 0, dtype, device);
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  return full_like(x, 1, dtype, device);
}

Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype, std::optional<Device> device) {
  return filled("full_like", x.shape(), value, dtype.value_or(x.dtype()), device.value_or(x.device()));
}

Tensor eye(std::int64_t n_rows, const EyeOptions& options) {
  Tensor result = filled("eye", {n_rows, options.n_cols.value_or(n_rows)}, 0, options.dtype, options.device);
  copy_into(result.diagonal(options.k), scalar_tensor(1, options.dtype));
  return result;
}

Tensor arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype, std::optional<Device> device) {
  const DeviceScope scope(device);
  for (const Scalar* number : {&start, &stop, &step}) check_real("arange", number->dtype());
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

Tensor arange(Scalar stop, std::optional<DType> dtype, std::optional<Device> device) {
  return arange(0, stop, 1, dtype, device);
}

Tensor linspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options) {
  const DType dtype = spaced_dtype("linspace", start, stop, num, options.dtype);
  const Device device = options.device.value_or(default_device());
  if (is_integer(dtype))
    return floor(linspace(start, stop, num, {options.endpoint, DType::float64, Device()})).astype(dtype).to(device);
  const DeviceScope scope(device);
  const auto first = start.as<Complex>();
  const auto last = stop.as<Complex>();
  const auto intervals = static_cast<double>(std::max<std::int64_t>(options.endpoint ? num - 1 : num, 1));
  const auto part = [&](double from, double to) {
    const double step = std::isfinite(to - from) ? (to - from) / intervals : to / intervals - from / intervals;
    return apply_one(arange_op, ArangeAttributes{from, step, num, real_dtype(dtype)}, {});
  };
  Tensor result = part(first.real(), last.real());
  if (is_complex(dtype)) result = complex(result, part(first.imag(), last.imag()));
  return with_exact_ends(std::move(result), start, stop, options.endpoint);
}

Tensor logspace(Scalar start, Scalar stop, std::int64_t num, const LogspaceOptions& options) {
  const DType dtype = spaced_dtype("logspace", start, stop, num, options.dtype);
  // The 64-bit steps are taken on the CPU, since a device may lack them.
  const Tensor exponents = linspace(start, stop, num, {options.endpoint, widest_of_kind(dtype), Device()});
  return pow(options.base, exponents).astype(dtype).to(options.device.value_or(default_device()));
}

Tensor geomspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options) {
  const DType dtype = spaced_dtype("geomspace", start, stop, num, options.dtype);
  const auto first = start.as<Complex>();
  const auto last = stop.as<Complex>();
  if (first == 0.0 || last == 0.0 || (!is_complex(dtype) && (first.real() < 0) != (last.real() < 0))) {
    fail<ArgumentError>("geomspace: expected ends that are not 0 and, if real, have one sign, got {} and {}", start,
                        stop);
  }
  // Turning the start onto the positive axis keeps real ends real, and takes complex ones the short way round.
  const Complex direction = first / std::abs(first);
  const auto narrowed = [&](Complex value) { return is_complex(dtype) ? Scalar(value) : Scalar(value.real()); };
  Tensor result = logspace(std::log10(std::abs(first)), narrowed(std::log10(last / direction)), num,
                           {.endpoint = options.endpoint, .dtype = widest_of_kind(dtype), .device = Device()}) *
                  narrowed(direction);
  if (is_integer(dtype)) result = round(with_exact_ends(std::move(result), start, stop, options.endpoint));
  result =
      is_integer(dtype) ? result.astype(dtype) : with_exact_ends(result.astype(dtype), start, stop, options.endpoint);
  return result.to(options.device.value_or(default_device()));
}

Tensor shape_of(const Tensor& x, DType dtype) { return apply_one(shape_op, ShapeAttributes{dtype}, list_of(x)); }

void detail::register_creation_ops(KernelRegistry& registry) {
  registry.add(arange_op);
  registry.add(shape_op);
}

}  // namespace tenslet
