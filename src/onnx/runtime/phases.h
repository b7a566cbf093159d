#pragma once

#include <vector>

#include "onnx/runtime/program.h"

namespace tenslet::detail::onnx {

/// Finds where the steps, which are not scheduled yet, take the phase of an STFT or a DFT, and has atan2 compute it.
///
/// ONNX has no atan2, so PyTorch exports a division, an Atan and a choice of quadrant. That is atan2 unless the
/// imaginary part is exactly 0, where it gives -pi for pi, or NaN. An FFT that leaves rounding noise in the imaginary
/// part hides this. Tenslet's gives an exact 0 in the first bin of every frame.
void use_atan2_for_phases(std::vector<ProgramStep>& steps, const std::vector<Tensor>& constants);

}  // namespace tenslet::detail::onnx
