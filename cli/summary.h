#pragma once

#include <string>

#include "output.h"
#include "tenslet/tensor.h"

// A tensor in brief.

namespace tenslet::cli {

/// Prints its name, dtype and shape, and then its values if they are few, or else their range and the first of them.
void print_summary(const std::string& name, const Tensor& tensor);

Json::Members describe_type(const std::string& name, DType dtype, const Shape& shape);

/// Its name, dtype and shape, with its range and mean, and its values in row-major order if they are few.
Json::Members describe_values(const std::string& name, const Tensor& tensor);

}  // namespace tenslet::cli
