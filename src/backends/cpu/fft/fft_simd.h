#pragma once

#include <cstdint>

#include "backends/cpu/fft/plan.h"

// The steps of a transform that are compiled for each SIMD target. Complex values outside panels are pairs of `T`.

namespace tenslet::detail::fourier {

/// How a line's elements become a panel's points.
enum class Form : std::uint8_t {
  complex,
  /// Two real elements are the parts of one point.
  paired,
  /// A real element is a point's real part.
  real,
};

/// Up to a panel's worth of lines in memory. Strides count elements, real or complex.
template <class T>
struct Lines {
  T* data;
  Form form;
  std::int64_t count;
  std::int64_t line_stride;
  std::int64_t length;
  std::int64_t step;
};

/// The input and output of the next transform. The kernels prefetch a little of them at every step, so that memory
/// traffic overlaps with the arithmetic.
struct Lookahead {
  const void* input = nullptr;
  const void* output = nullptr;
  std::int64_t bytes = 0;
  std::int64_t requested = 0;
};

template <class T>
struct VectorKernels {
  std::int64_t lanes;

  /// Fills the parts of a panel that the lines have elements for, with zeros in the idle lanes.
  void (*load)(T* panel, const Lines<const T>& from, Lookahead& ahead);
  /// Stores a panel's rows, taken in `order`, times `scale`.
  void (*store)(const Lines<T>& to, const T* panel, const std::uint32_t* order, T scale, Lookahead& ahead);
  void (*transform)(T* panel, const PanelPlan<T>& plan, bool inverse, Lookahead& ahead);
  /// Twiddles the transformed panel of one group of a matrix's columns, and transposes it into `lanes` rows of each
  /// panel of the second step. Those panels are `panel_stride` values apart.
  void (*turn)(T* to, std::int64_t panel_stride, const T* panel, const FourStepPlan<T>& plan, std::int64_t group,
               bool inverse, Lookahead& ahead);

  /// Untangles (see Untangling) a panel in place, except for the DC and Nyquist terms. Its rows are in `order`, or in
  /// natural order if that is null.
  void (*untangle_panel)(T* panel, const std::uint32_t* order, const Untangling<T>& untangling, Lookahead& ahead);
  /// Untangles the points of a line from `begin + 1` to `end`, and their mirror images. It may work in place.
  void (*untangle_line)(T* to, const T* from, const Untangling<T>& untangling, std::int64_t begin, std::int64_t end,
                        Lookahead& ahead);
  /// Multiplies `count` complex values by as many factors. It may work in place.
  void (*multiply)(T* to, const T* from, const T* factors, std::int64_t count);
};

/// Those of the SIMD target in use.
template <class T>
const VectorKernels<T>& vector_kernels();

}  // namespace tenslet::detail::fourier
