#include "onnx/rewrite/result_size.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "onnx/format/name_list.h"

namespace tenslet::detail::rewrite {
namespace {

/// The operators that an attribute or a small input can make as large as it likes, and that have no rule below.
constexpr onnx::NameList unbounded{
    "AffineGrid Attention AveragePool CenterCropPad Col2Im Conv ConvInteger ConvTranspose DFT DeformConv Einsum GRU "
    "GatherND GridSample LSTM LinearAttention LpPool MaxPool MaxRoiPool MaxUnpool MelWeightMatrix QLinearConv "
    "QLinearMatMul RNN Resize RoiAlign STFT TfIdfVectorizer Upsample"};

double size_of(const Tensor& tensor) { return static_cast<double>(tensor.size()); }

double product_of(const Shape& extents) {
  double product = 1;
  for (const std::int64_t extent : extents) product *= static_cast<double>(extent);
  return product;
}

/// The size of the shape that the inputs broadcast to, without their last `skipped` axes.
double broadcast_size(std::span<const Tensor> inputs, std::int64_t skipped = 0) {
  Shape extents;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    for (std::size_t index = 0; std::cmp_less(index, input.ndim() - skipped); ++index) {
      if (index == extents.size()) extents.push_back(1);
      extents[index] = std::max(extents[index], input.size(-1 - skipped - static_cast<std::int64_t>(index)));
    }
  }
  return product_of(extents);
}

double product_size(const onnx::NodeCall& node) {
  const Tensor& left = node.input(0);
  const Tensor& right = node.input(1);
  const std::int64_t rows = left.ndim() < 2 ? 1 : left.size(node.flag("transA") ? -1 : -2);
  const std::int64_t columns = right.ndim() < 2 ? 1 : right.size(node.flag("transB") ? -2 : -1);
  return broadcast_size(node.inputs().first(2), 2) * product_of({rows, columns});
}

double padded_size(const onnx::NodeCall& node) {
  const Shape pads = node.integers_from(1, 11, "pads").value_or(Shape());
  const Shape& shape = node.input().shape();
  if (node.has_input(3) || pads.size() != 2 * shape.size()) return HUGE_VAL;
  const auto width = [&](std::size_t index) { return std::max(static_cast<double>(pads[index]), 0.0); };
  double size = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    size *= static_cast<double>(shape[axis]) + width(axis) + width(shape.size() + axis);
  return size;
}

double gathered_size(const onnx::NodeCall& node) {
  const auto extent = static_cast<double>(std::max<std::int64_t>(node.input().size(node.integer("axis", 0)), 1));
  return size_of(node.input()) / extent * size_of(node.input(1));
}

}  // namespace

double expected_size(const onnx::NodeCall& node) {
  const std::string& op = node.node().op_type;
  const auto number = [&](std::size_t index) { return node.input(index).item<double>(); };
  if (op == "ConstantOfShape") return product_of(node.integers_input(0));
  if (op == "Tile") return size_of(node.input()) * product_of(node.integers_input(1));
  if (op == "Range") return (number(1) - number(0)) / number(2);
  if (op == "OneHot") return size_of(node.input()) * number(1);
  if (op.ends_with("Window")) return number(0);
  if (op == "Pad") return padded_size(node);
  if (op == "Gather") return gathered_size(node);
  if (op == "MatMul" || op == "MatMulInteger" || op == "Gemm") return product_size(node);
  if (op == "Concat") {
    double size = 0;
    for (std::size_t index = 0; index < node.inputs().size(); ++index) size += size_of(node.input(index));
    return size;
  }
  if (onnx::broadcasting_operators.contains(op)) return broadcast_size(node.inputs());
  return unbounded.contains(op) ? HUGE_VAL : 0;
}

}  // namespace tenslet::detail::rewrite
