#pragma once

#include <string>

#include "commands.h"
#include "tenslet/model_value.h"
#include "tenslet/tensor.h"

namespace tenslet::cli {

/// Whether a file starts as a PNG or a JPEG does.
bool is_image(const std::string& path);

/// A picture in the form that `input` declares: its dtype, its rank of 3 or 4, and 1, 3 or 4 channels first or last.
/// An integer input gets the pixels as they are.
Tensor read_image(const std::string& path, const ModelValue& input, const ImageOptions& options);

}  // namespace tenslet::cli
