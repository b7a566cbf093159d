#pragma once

#include <string>

#include "commands.h"
#include "tenslet/model_value.h"
#include "tenslet/tensor.h"

namespace tenslet::cli {

/// A picture in the form that `input` declares: its dtype, its rank of 3 or 4, and 1, 3 or 4 channels first or last.
/// An integer input gets the pixels as they are, or rounded to 8 bits if it cannot hold 16.
Tensor picture_input(const std::string& path, const ModelValue& input, const ImageOptions& options);

}  // namespace tenslet::cli
