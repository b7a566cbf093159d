#pragma once

#include <cstddef>

#include "onnx/operator.h"

// The constraints that ONNX puts on a node's inputs, where Tenslet's ops would promote or broadcast instead.

namespace tenslet::detail::onnx {

/// Throws DTypeError unless the input is floating.
const Tensor& floating_input(const NodeCall& node, std::size_t index = 0);

/// Throws DTypeError unless the input has the dtype of the input `other`.
const Tensor& matching_input(const NodeCall& node, std::size_t index, std::size_t other = 0);

/// Throws ShapeError unless the input has that many axes.
const Tensor& input_of_rank(const NodeCall& node, std::size_t index, std::int64_t rank);

/// The input with no axes. Throws ShapeError unless it has one element.
Tensor scalar_input(const NodeCall& node, std::size_t index);

/// The value of an input that is one integer.
std::int64_t integer_input(const NodeCall& node, std::size_t index);

}  // namespace tenslet::detail::onnx
