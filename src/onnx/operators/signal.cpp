// Spectra and their windows. ONNX has no complex signals: a last axis holds the real part, or the real and imaginary.

#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/fft.h"
#include "tenslet/manipulation.h"
#include "tenslet/unary.h"

namespace tenslet::detail::onnx {
namespace {

Tensor signal_of(const Tensor& parts) {
  if (parts.ndim() < 2 || (parts.size(-1) != 1 && parts.size(-1) != 2))
    fail<ShapeError>("expected a signal with a last axis of 1 or 2 parts, got shape {}", parts.shape());
  return parts.size(-1) == 1 ? parts.select(-1, 0) : complex(parts.select(-1, 0), parts.select(-1, 1));
}

Tensor parts_of(const Tensor& signal, DType dtype) {
  return (is_complex(signal.dtype()) ? stack({real(signal), imag(signal)}, -1) : signal.unsqueeze(-1)).astype(dtype);
}

Tensor spectrum_of(const Tensor& signal, bool is_onesided, const fft::AxisOptions& options) {
  if (!is_onesided) return fft::fft(signal, options);
  if (!is_complex(signal.dtype())) return fft::rfft(signal, options);
  const Tensor whole = fft::fft(signal, options);
  return whole.slice(options.axis, 0, whole.size(options.axis) / 2 + 1);
}

TensorList dft(const NodeCall& node) {
  const Tensor& x = floating_input(node);
  const Tensor signal = signal_of(x);
  std::int64_t axis = node.takes_input(2, 20, "axis") ? -2 : node.integer("axis", 1);
  if (node.has_input(2)) axis = count_input(node, 2, "axis", -x.ndim());
  if (axis == -1 || axis >= signal.ndim() || axis < -x.ndim())
    fail<IndexError>("expected an axis of shape {} other than the last, got {}", x.shape(), axis);
  fft::AxisOptions options{.axis = axis < 0 ? axis + x.ndim() : axis};
  if (node.has_input(1)) options.n = count_input(node, 1, "dft_length", 1);

  const bool is_onesided = node.flag("onesided");
  if (!node.flag("inverse")) return {parts_of(spectrum_of(signal, is_onesided, options), x.dtype())};
  return {parts_of(is_onesided ? fft::irfft(signal, options) : fft::ifft(signal, options), x.dtype())};
}

TensorList stft(const NodeCall& node) {
  // In float32, the small bins of a steady signal under a window cancel to exact zeros where the true values are not,
  // and a model may divide by them. In float64 the products by the window are exact.
  const Tensor x = floating_input(node).astype(DType::float64);
  if (x.ndim() != 2) check_rank("signal", x, 3);
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Tensor signal = x.ndim() == 2 ? x : signal_of(x);
  std::int64_t length = node.has_input(2) ? node.input(2).size() : signal.size(1);
  if (node.has_input(3)) length = count_input(node, 3, "frame_length", 1);
  if (length < 1 || length > signal.size(1))
    fail<ShapeError>("expected frames of 1 to the signal's {} samples, got {}", signal.size(1), length);
  Tensor frames = signal.unfold(1, length, count_input(node, 1, "frame_step", 1));
  if (node.has_input(2)) frames = frames * shaped_input(node, 2, "window", {length});
  return {parts_of(spectrum_of(frames, node.flag("onesided", true), {}), node.input().dtype())};
}

/// `terms[0] - terms[1] * cos(t) + terms[2] * cos(2 * t)`, as `t` goes once round.
TensorList cosine_window(const NodeCall& node, const std::array<double, 3>& terms) {
  const std::int64_t size = count_input(node, 0, "size", 0);
  const auto period = static_cast<double>(std::max<std::int64_t>(node.flag("periodic", true) ? size : size - 1, 1));
  const Tensor angles = arange(size, DType::float64) * (2 * std::numbers::pi / period);
  const Tensor window = terms[0] - terms[1] * cos(angles) + terms[2] * cos(2 * angles);
  return {window.astype(node.dtype("output_datatype", DType::float32))};
}

TensorList hann_window(const NodeCall& node) { return cosine_window(node, {0.5, 0.5, 0}); }
TensorList hamming_window(const NodeCall& node) { return cosine_window(node, {25.0 / 46, 21.0 / 46, 0}); }
TensorList blackman_window(const NodeCall& node) { return cosine_window(node, {0.42, 0.5, 0.08}); }

/// Triangles whose corners are evenly spaced in mels, and then rounded down to bins of the spectrum.
TensorList mel_weight_matrix(const NodeCall& node) {
  const std::int64_t bands = count_input(node, 0, "num_mel_bins", 0);
  const std::int64_t length = count_input(node, 1, "dft_length", 1);
  const auto rate = static_cast<double>(count_input(node, 2, "sample_rate", 1));
  const auto lower = node.input(3).item<double>();
  const auto upper = node.input(4).item<double>();
  const std::int64_t bins = length / 2 + 1;
  checked_size("mel_weight_matrix", {bins, bands});
  const double bins_per_hertz = (static_cast<double>(length) + 1) / rate;
  if (!(lower >= 0 && lower <= upper && upper * bins_per_hertz < static_cast<double>(bins) + 1))
    fail<ArgumentError>("expected rising edges from 0 to {} hertz, got {} and {}", rate / 2, lower, upper);

  // Mels are proportional to the logarithm of 1 + hertz / 700.
  constexpr double knee = 700;
  const Tensor mels = linspace(std::log1p(lower / knee), std::log1p(upper / knee), bands + 2,
                               {.endpoint = false, .dtype = DType::float64});
  const Tensor corners = floor(maximum(expm1(mels) * knee, lower) * bins_per_hertz);
  const Tensor centres = corners.slice(0, 1, bands + 1);
  const Tensor distances = arange(bins, DType::float64).unsqueeze(1) - centres;
  const Tensor sides = where(distances < 0, centres - corners.slice(0, 0, bands), corners.slice(0, 2) - centres);
  const Tensor weights = relu(1 - abs(distances) / maximum(sides, 1));
  return {weights.astype(node.dtype("output_datatype", DType::float32))};
}

constexpr std::array operators{
    Operator{"BlackmanWindow", blackman_window},    Operator{"DFT", dft},
    Operator{"HammingWindow", hamming_window},      Operator{"HannWindow", hann_window},
    Operator{"MelWeightMatrix", mel_weight_matrix}, Operator{"STFT", stft},
};

}  // namespace

OperatorTable signal_operators() { return operators; }

}  // namespace tenslet::detail::onnx
