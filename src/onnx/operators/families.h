#pragma once

#include "onnx/operators/operator.h"

namespace tenslet::detail::onnx {

/// The standard operator of that name; null if Tenslet lacks it.
const Operator* find_operator(std::string_view name);

/// Every operator, sorted by name.
std::vector<const Operator*> all_operators();

}  // namespace tenslet::detail::onnx
