// Fourier transforms: three ops along one axis, and what is composed of them.

#include "ops/fft.h"

#include <cmath>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/fft.h"
#include "tenslet/fft_attributes.h"
#include "tenslet/manipulation.h"

namespace tenslet::fft {
namespace {

using namespace detail;

void check_length(std::string_view name, std::int64_t n) {
  if (n < 1 || n > largest_count)
    fail<ShapeError>("{}: expected a length from 1 to {}, got {}", name, largest_count, n);
}

void check_real(std::string_view name, DType dtype) {
  if (is_complex(dtype)) fail<DTypeError>("{}: expected a real tensor, got {}", name, dtype);
}

void add_transform_output(ShapeContext& context, DType from, DType to) {
  const auto& attributes = context.attributes<FftAttributes>();
  check_length(context.op(), attributes.n);
  Shape shape = context.input().shape;
  shape[normalize_axis(context.op(), attributes.axis, shape.size())] =
      is_complex(from) ? attributes.n : attributes.n / 2 + 1;
  context.promote_inputs(from);
  context.add_output(to, shape, context.input().strides);
}

void fft_rule(ShapeContext& context) {
  const DType spectrum = complex_dtype(context.input().dtype);
  add_transform_output(context, spectrum, spectrum);
}

void rfft_rule(ShapeContext& context) {
  check_real(context.op(), context.input().dtype);
  const DType spectrum = complex_dtype(context.input().dtype);
  add_transform_output(context, real_dtype(spectrum), spectrum);
}

void irfft_rule(ShapeContext& context) {
  const DType spectrum = complex_dtype(context.input().dtype);
  add_transform_output(context, spectrum, real_dtype(spectrum));
}

void fft_gradient(GradientContext& context);
void rfft_gradient(GradientContext& context);
void irfft_gradient(GradientContext& context);

constinit const OpDef fft_op{"fft", 1, fft_rule, fft_gradient};
constinit const OpDef rfft_op{"rfft", 1, rfft_rule, rfft_gradient};
constinit const OpDef irfft_op{"irfft", 1, irfft_rule, irfft_gradient};

std::size_t axis_of(const GradientContext& context) {
  return normalize_axis("fft", context.attributes<FftAttributes>().axis, context.input_spec().shape.size());
}

/// Runs `op` with the recorded length and scale, in the other direction.
Tensor opposite(const GradientContext& context, const OpDef& op, const Tensor& x) {
  FftAttributes attributes = context.attributes<FftAttributes>();
  attributes.inverse = !attributes.inverse;
  return apply_one(op, attributes, list_of(x));
}

/// Multiplies by `weight` the bins of a one-sided spectrum that also stand for their conjugates: all but DC and
/// Nyquist.
Tensor weigh_mirrored(const GradientContext& context, const Tensor& half, double weight) {
  const std::int64_t n = context.attributes<FftAttributes>().n;
  std::vector<double> weights(static_cast<std::size_t>(n / 2 + 1), weight);
  weights.front() = 1;
  if (n % 2 == 0) weights.back() = 1;
  Shape shape{-1};
  shape.resize(half.shape().size() - axis_of(context), 1);
  const DeviceScope in_float64(Target::cpu);
  return half * tensor(std::move(weights), shape).astype(real_dtype(half.dtype())).to(half.device());
}

/// Drops the gradient of the padding, and gives zeros to the elements that were cut off.
void set_resized(GradientContext& context, const Tensor& gradient) {
  const Shape& shape = context.input_spec().shape;
  const std::size_t axis = axis_of(context);
  if (gradient.shape()[axis] < shape[axis]) return context.set(0, pad_to(gradient, shape));
  context.set(0,
              gradient.shape() == shape ? gradient : gradient.slice(static_cast<std::int64_t>(axis), 0, shape[axis]));
}

void fft_gradient(GradientContext& context) { set_resized(context, opposite(context, fft_op, context.grad())); }

// An empty input has no gradient to set. Returning early also avoids building the weights for a huge `n`.

void rfft_gradient(GradientContext& context) {
  if (context.input_spec().size() == 0) return;
  set_resized(context, opposite(context, irfft_op, weigh_mirrored(context, context.grad(), 0.5)));
}

void irfft_gradient(GradientContext& context) {
  if (context.input_spec().size() == 0) return;
  set_resized(context, weigh_mirrored(context, opposite(context, rfft_op, context.grad()), 2));
}

/// Describes a public FFT function: its name for errors, the op for its last axis, and its direction.
struct Transform {
  std::string_view name;
  const OpDef& op;
  bool inverse;
};

double scale_of(Norm norm, bool inverse, std::int64_t n) {
  if (norm == Norm::ortho) return 1 / std::sqrt(static_cast<double>(n));
  return inverse == (norm == Norm::backward) ? 1 / static_cast<double>(n) : 1;
}

Tensor along_axis(const Transform& transform, const Tensor& x, const AxisOptions& options) {
  const std::int64_t extent = x.shape()[normalize_axis(transform.name, options.axis, x.shape().size())];
  if (&transform.op == &rfft_op) check_real(transform.name, x.dtype());
  const bool from_half = &transform.op == &irfft_op;
  if (from_half && !options.n && extent < 2) {
    fail<ShapeError>("{}: expected a length, or at least 2 elements along axis {}, got shape {}", transform.name,
                     options.axis, x.shape());
  }
  const std::int64_t n = options.n.value_or(from_half ? 2 * (extent - 1) : extent);
  check_length(transform.name, n);
  register_ops();
  const FftAttributes attributes{options.axis, n, transform.inverse, scale_of(options.norm, transform.inverse, n)};
  // A dtype conversion copies the whole input, so first slice off what the transform does not read.
  const DType spectrum = complex_dtype(x.dtype());
  const bool is_converted = x.dtype() != (&transform.op == &rfft_op ? real_dtype(spectrum) : spectrum);
  return apply_one(transform.op, attributes, list_of(is_converted && extent > n ? x.slice(options.axis, 0, n) : x));
}

/// The listed axes, or else the last `count`.
Axes chosen_axes(std::string_view name, const Tensor& x, const AxisSelection& selection, std::size_t count) {
  Axes axes = selection.listed().value_or(Axes{});
  if (!selection.listed()) {
    for (auto axis = -static_cast<std::int64_t>(count); axis < 0; ++axis) axes.push_back(axis);
  }
  axis_mask(name, axes, x.shape().size());
  return axes;
}

Tensor along_axes(const Transform& transform, Tensor x, const AxesOptions& options) {
  const Shape& lengths = options.s;
  const Axes axes = chosen_axes(transform.name, x, options.axes, lengths.empty() ? x.shape().size() : lengths.size());
  if (!lengths.empty() && lengths.size() != axes.size())
    fail<ShapeError>("{}: expected a length for each of the axes {}, got {}", transform.name, axes, lengths);
  if (axes.empty()) {
    if (&transform.op != &fft_op) fail<ShapeError>("{}: expected at least one axis, got none", transform.name);
    return x.astype(complex_dtype(x.dtype())).copy();
  }

  const auto run = [&](const OpDef& op, std::size_t index) {
    AxisOptions one{.axis = axes[index], .norm = options.norm};
    if (!lengths.empty() && lengths[index] != -1) one.n = lengths[index];
    x = along_axis({transform.name, op, transform.inverse}, x, one);
  };
  // The real side of a real transform is the first step's input, or the last step's output.
  const bool ends_real = &transform.op == &irfft_op;
  const std::size_t last = axes.size() - 1;
  if (!ends_real) run(transform.op, last);
  for (std::size_t index = last; index-- > 0;) run(fft_op, index);
  if (ends_real) run(transform.op, last);
  return x;
}

Tensor along_plane(const Transform& transform, const Tensor& x, const PlaneOptions& options) {
  return along_axes(transform, x, {options.s, options.axes, options.norm});
}

Tensor frequencies(std::string_view name, std::int64_t n, bool half, const FrequencyOptions& options) {
  check_length(name, n);
  if (!is_floating(options.dtype)) fail<DTypeError>("{}: expected a real floating dtype, got {}", name, options.dtype);
  if (options.d == 0) fail<ArgumentError>("{}: expected a spacing other than 0, got 0", name);
  const Device device = default_device();
  const DeviceScope in_float64(Target::cpu);
  const Tensor cycles =
      half ? arange(n / 2 + 1, DType::float64) : ifftshift(arange(-(n / 2), n - n / 2, 1, DType::float64));
  return (cycles / (static_cast<double>(n) * options.d)).astype(options.dtype).to(device);
}

Tensor swap_halves(std::string_view name, Tensor x, const AxisSelection& selection, bool longer_first) {
  const Axes axes = chosen_axes(name, x, selection, x.shape().size());
  if (axes.empty()) return x.copy();
  for (const std::int64_t axis : axes) {
    const std::int64_t cut = (x.size(axis) + (longer_first ? 1 : 0)) / 2;
    x = concat({x.slice(axis, cut), x.slice(axis, 0, cut)}, axis);
  }
  return x;
}

}  // namespace

Tensor fft(const Tensor& x, const AxisOptions& options) { return along_axis({"fft", fft_op, false}, x, options); }
Tensor ifft(const Tensor& x, const AxisOptions& options) { return along_axis({"ifft", fft_op, true}, x, options); }
Tensor rfft(const Tensor& x, const AxisOptions& options) { return along_axis({"rfft", rfft_op, false}, x, options); }
Tensor irfft(const Tensor& x, const AxisOptions& options) { return along_axis({"irfft", irfft_op, true}, x, options); }
Tensor hfft(const Tensor& x, const AxisOptions& options) { return along_axis({"hfft", irfft_op, false}, x, options); }
Tensor ihfft(const Tensor& x, const AxisOptions& options) { return along_axis({"ihfft", rfft_op, true}, x, options); }

Tensor fftn(const Tensor& x, const AxesOptions& options) { return along_axes({"fftn", fft_op, false}, x, options); }
Tensor ifftn(const Tensor& x, const AxesOptions& options) { return along_axes({"ifftn", fft_op, true}, x, options); }
Tensor rfftn(const Tensor& x, const AxesOptions& options) { return along_axes({"rfftn", rfft_op, false}, x, options); }
Tensor irfftn(const Tensor& x, const AxesOptions& options) {
  return along_axes({"irfftn", irfft_op, true}, x, options);
}

Tensor fft2(const Tensor& x, const PlaneOptions& options) { return along_plane({"fft2", fft_op, false}, x, options); }
Tensor ifft2(const Tensor& x, const PlaneOptions& options) { return along_plane({"ifft2", fft_op, true}, x, options); }
Tensor rfft2(const Tensor& x, const PlaneOptions& options) {
  return along_plane({"rfft2", rfft_op, false}, x, options);
}
Tensor irfft2(const Tensor& x, const PlaneOptions& options) {
  return along_plane({"irfft2", irfft_op, true}, x, options);
}

Tensor fftfreq(std::int64_t n, const FrequencyOptions& options) { return frequencies("fftfreq", n, false, options); }
Tensor rfftfreq(std::int64_t n, const FrequencyOptions& options) { return frequencies("rfftfreq", n, true, options); }

Tensor fftshift(const Tensor& x, const AxisSelection& axes) { return swap_halves("fftshift", x, axes, true); }
Tensor ifftshift(const Tensor& x, const AxisSelection& axes) { return swap_halves("ifftshift", x, axes, false); }

}  // namespace tenslet::fft

void tenslet::detail::register_fft_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&fft::fft_op, &fft::rfft_op, &fft::irfft_op}) registry.add(*op);
}
