#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnx/rewrite/editor.h"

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

/// Products and convolutions whose input has a range get quantized inputs. Other products find theirs as they run.
void quantize_to_int8(Editor& editor, const Ranges& ranges);

void narrow_to_float16(Editor& editor);

}  // namespace tenslet::detail::rewrite
