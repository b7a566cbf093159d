#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/tensor.h"

// Discrete Fourier transforms of any length, in n log n time, over any view. All have gradients.
//
// float64 and complex128 are transformed in double precision, and every other dtype in single. A length below 1 is a
// ShapeError, and an axis that is out of range or given twice an IndexError.

namespace tenslet::fft {

/// Which of a transform and its inverse is divided by the length. `ortho` divides both by its square root.
enum class Norm : std::uint8_t { backward, ortho, forward };

/// For a transform along one axis.
struct AxisOptions {
  /// The length of the transform, to which the input is cut or padded with zeros. Defaults to the axis's extent.
  std::optional<std::int64_t> n = std::nullopt;
  std::int64_t axis = -1;
  Norm norm = Norm::backward;
};

/// For a transform along several axes.
struct AxesOptions {
  /// The length along each of `axes`, or of the last axes if none are listed. -1, or no list, means the default.
  Shape s = {};
  AxisSelection axes = all_axes;
  Norm norm = Norm::backward;
};

/// The same, for the last two axes by default.
struct PlaneOptions {
  Shape s = {};
  Axes axes = {-2, -1};
  Norm norm = Norm::backward;
};

/// The complex spectrum of a real or complex signal, with frequency 0 first and the negative frequencies last.
Tensor fft(const Tensor& x, const AxisOptions& options = {});
/// The inverse of `fft`.
Tensor ifft(const Tensor& x, const AxisOptions& options = {});

/// The first `n / 2 + 1` elements of a real signal's spectrum. Throws DTypeError for a complex one.
Tensor rfft(const Tensor& x, const AxisOptions& options = {});
/// The inverse of `rfft`: `n` real values, by default `2 * (extent - 1)`. The imaginary parts at frequency 0 and, for
/// an even `n`, at `n / 2` are ignored.
Tensor irfft(const Tensor& x, const AxisOptions& options = {});

/// The real spectrum of a signal with Hermitian symmetry, given its first half. Lengths are as in `irfft`.
Tensor hfft(const Tensor& x, const AxisOptions& options = {});
/// The inverse of `hfft`. Lengths and dtypes are as in `rfft`.
Tensor ihfft(const Tensor& x, const AxisOptions& options = {});

/// `fft` or `ifft` along each of the axes. Throws ShapeError if `s` and `axes` differ in length.
Tensor fftn(const Tensor& x, const AxesOptions& options = {});
Tensor ifftn(const Tensor& x, const AxesOptions& options = {});

/// `rfft` along the last of the axes, and `fft` along the others. Throws ShapeError if there are none.
Tensor rfftn(const Tensor& x, const AxesOptions& options = {});
/// The inverse of `rfftn`.
Tensor irfftn(const Tensor& x, const AxesOptions& options = {});

/// `fftn`, `ifftn`, `rfftn` and `irfftn`, over the last two axes by default.
Tensor fft2(const Tensor& x, const PlaneOptions& options = {});
Tensor ifft2(const Tensor& x, const PlaneOptions& options = {});
Tensor rfft2(const Tensor& x, const PlaneOptions& options = {});
Tensor irfft2(const Tensor& x, const PlaneOptions& options = {});

struct FrequencyOptions {
  /// The spacing of the samples. 0 is an ArgumentError.
  double d = 1;
  /// Anything but a real floating dtype is a DTypeError.
  DType dtype = DType::float32;
};

/// The frequency of each element of an `fft`, or of an `rfft`, of length `n`, in cycles per unit of `d`.
Tensor fftfreq(std::int64_t n, const FrequencyOptions& options = {});
Tensor rfftfreq(std::int64_t n, const FrequencyOptions& options = {});

/// A copy, rolled along the axes so that frequency 0 is in the middle.
Tensor fftshift(const Tensor& x, const AxisSelection& axes = all_axes);
/// The inverse of `fftshift`, from which it differs for odd extents.
Tensor ifftshift(const Tensor& x, const AxisSelection& axes = all_axes);

/// Adds the ops "fft", "rfft" and "irfft" and their kernels to the global registry, once. The transforms call it
/// themselves, so it is needed only to list or replace those kernels before the first one. Any thread may call it.
void register_ops();

}  // namespace tenslet::fft
