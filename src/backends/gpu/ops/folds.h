#pragma once

#include "backends/gpu/ops/lines.h"

// Folds lines into numbers.

namespace tenslet::detail::gpu {

/// As FOLD in kernels/folds.cl.
enum class Fold : std::uint8_t {
  sum,
  product,
  greatest,
  least,
  greatest_position,
  least_position,
  norm,
  variance,
  deviation,
  /// The three outputs of "channel_moments".
  moments,
  /// The greatest value, and the sum of `exp(value - greatest)`.
  exponentials,
  pair_of_sums,
};

struct Folding {
  Fold fold;
  /// What the values are folded in.
  DType dtype;
  /// It divides an inexact sum, or the squares of the deviations.
  double divisor = 1;
  /// The dtype of a position in a line, if the fold has one.
  DType position = DType::int32;
};

/// The same as `lines.launch`, for a file that includes kernels/folds.cl.
Launch launch_for(const Lines& lines, const Folding& folding, Name file, Name kernel);

/// Room for the state of each part of each line.
class Partials {
 public:
  Partials(GpuBackend& gpu, const Lines& lines);

  Launch& add_to(Launch& launch) const;

 private:
  std::int64_t parts_;
  Temporary states_;
};

/// Runs a launch from `launch_for` whose kernel ends with END_FOLD, and then merges the parts of lines that are split.
void run_fold(GpuBackend& gpu, const Lines& lines, const Folding& folding, Launch& launch);

/// Folds the masked axes of `x`. Each result has its shape, but with those axes at extent 1.
void fold(const DeviceOperand& x, const AxisMask& mask, Folding folding, std::span<const DeviceOperand> results);

}  // namespace tenslet::detail::gpu
