#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnx/rewrite/editor.h"

// onnx/rewrite/ makes a model smaller or faster by editing its graph: constant folding, folding into convolutions, and
// int8 or float16 weights. Standard ONNX comes in and goes out, so any runtime can load the result. model/optimize.cpp
// chooses the rewrites; fusions that only Tenslet can run belong to compile/.

namespace tenslet::detail::rewrite {

/// Drops nodes that change nothing, and evaluates those whose inputs are constants, unless that would enlarge the file.
void fold_constants(Editor& editor);

/// Merges batch normalisations, and constant scales and biases for each channel, into the convolutions before them.
void fold_into_convolutions(Editor& editor);

/// The least and the greatest element that a value had.
struct Range {
  float low = 0;
  float high = 0;
};
using Ranges = std::map<std::string, Range>;

/// The values whose ranges `quantize_to_int8` can use.
std::vector<std::string> values_to_calibrate(Editor& editor);

/// Stores the weights as int8. Products and convolutions whose input has a calibrated range are quantized statically,
/// and other matrix products dynamically.
void quantize_to_int8(Editor& editor, const Ranges& ranges);

/// Stores the weights as float16, with a Cast to float32 where they are used.
void narrow_to_float16(Editor& editor);

}  // namespace tenslet::detail::rewrite
