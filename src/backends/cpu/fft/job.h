#pragma once

#include <cstdint>

#include "backends/cpu/fft/fft_simd.h"
#include "layout/loop.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail::fourier {

/// One call of a kernel. In the loop, the input's strides come first and the output's second, and count elements.
template <class T>
struct Job {
  const Plan<T>& plan;
  const VectorKernels<T>& kernels;
  const KernelContext& context;
  const T* input;
  T* output;
  /// The axis of the transform. Its extent is how many of the input's elements are used, which is at least one.
  LoopAxis along;
  /// The axes over the lines, of which there is at least one. A panel takes neighbours along the first.
  LoopAxes across;
  T scale;

  /// The values in an element.
  std::int64_t input_parts() const { return plan.problem.kind == Kind::from_real ? 1 : 2; }
  std::int64_t output_parts() const { return plan.problem.kind == Kind::to_real ? 1 : 2; }

  const T* input_at(const Odometer& position) const { return input + position.offset(0) * input_parts(); }
  T* output_at(const Odometer& position) const { return output + position.offset(1) * output_parts(); }
};

/// Transforms a vector's worth of lines at a time, with any strides, by a PanelPlan.
template <class T>
void transform_panels(const Job<T>& job);

/// Transforms contiguous lines one at a time, by a FourStepPlan or a ChirpPlan.
template <class T>
void transform_lines(const Job<T>& job);

}  // namespace tenslet::detail::fourier
