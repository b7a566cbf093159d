#include "onnx/input_checks.h"

#include "base/fail.h"

namespace tenslet::detail::onnx {

const Tensor& floating_input(const NodeCall& node, std::size_t index) {
  const Tensor& x = node.input(index);
  if (!is_floating(x.dtype())) fail<DTypeError>("expected floats as input {}, got {}", index, x.dtype());
  return x;
}

const Tensor& matching_input(const NodeCall& node, std::size_t index, std::size_t other) {
  const Tensor& x = node.input(index);
  const DType expected = node.input(other).dtype();
  if (x.dtype() != expected)
    fail<DTypeError>("expected input {} to be {}, as input {} is, got {}", index, expected, other, x.dtype());
  return x;
}

const Tensor& input_of_rank(const NodeCall& node, std::size_t index, std::int64_t rank) {
  const Tensor& x = node.input(index);
  if (x.ndim() != rank) fail<ShapeError>("expected input {} to have rank {}, got shape {}", index, rank, x.shape());
  return x;
}

Tensor scalar_input(const NodeCall& node, std::size_t index) {
  const Tensor& x = node.input(index);
  if (x.size() != 1) fail<ShapeError>("expected one element as input {}, got shape {}", index, x.shape());
  return x.ndim() == 0 ? x : x.view({});
}

std::int64_t integer_input(const NodeCall& node, std::size_t index) {
  scalar_input(node, index);
  return node.integers_input(index)[0];
}

}  // namespace tenslet::detail::onnx
