#include <algorithm>

#include "onnx/operators/operator.h"
#include "onnx/rewrite/rewrites.h"
#include "tenslet/binary.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail::rewrite {
namespace {

/// `x * scale + shift`, with a float64 for each channel.
struct ChannelAffine {
  std::optional<Tensor> scale = std::nullopt;
  std::optional<Tensor> shift = std::nullopt;
};

std::optional<ChannelAffine> of_batch_norm(const Editor& editor, const Node& node, std::int64_t channels) {
  const onnx::NodeCall call(node, editor.opset(), {});
  if (node.inputs.size() != 5 || node.outputs.size() != 1 || call.flag("training_mode")) return std::nullopt;
  TensorList parameters;
  for (const std::string& name : std::span(node.inputs).subspan(1)) {
    const Tensor* const value = editor.constant(name);
    if (value == nullptr || value->shape() != Shape{channels}) return std::nullopt;
    parameters.push_back(value->astype(DType::float64));
  }
  const Tensor scale = parameters[0] * rsqrt(parameters[3] + call.real("epsilon", 1e-5F));
  return ChannelAffine{scale, parameters[1] - parameters[2] * scale};
}

/// What a node does to `inputs[side]`, a result with as many axes as `weight`.
std::optional<ChannelAffine> affine_of(const Editor& editor, const Node& node, std::size_t side, const Tensor& weight,
                                       std::int64_t channels) {
  if (is_standard(node, "BatchNormalization")) return side == 0 ? of_batch_norm(editor, node, channels) : std::nullopt;
  if ((!is_standard(node, "Add") && !is_standard(node, "Mul")) || node.inputs.size() != 2) return std::nullopt;
  const Tensor* const operand = editor.constant(node.inputs[1 - side]);
  if (operand == nullptr || operand->dtype() != weight.dtype() || operand->ndim() > weight.ndim()) return std::nullopt;
  const bool is_by_channel = operand->ndim() + 1 >= weight.ndim() && operand->size(1 - weight.ndim()) == channels &&
                             operand->size() == channels;
  if (operand->size() != 1 && !is_by_channel) return std::nullopt;
  const Tensor values = operand->flatten().astype(DType::float64).broadcast_to({channels});
  return node.op_type == "Mul" ? ChannelAffine{.scale = values} : ChannelAffine{.shift = values};
}

bool fold(Editor& editor, const Node& node, std::size_t side) {
  Node* const conv = editor.sole_producer(node.inputs[side]);
  if (conv == nullptr || conv->inputs.size() < 2) return false;
  const bool is_transposed = is_standard(*conv, "ConvTranspose");
  if (is_transposed ? onnx::NodeCall(*conv, editor.opset(), {}).integer("group", 1) != 1 : !is_standard(*conv, "Conv"))
    return false;
  const bool has_bias = conv->inputs.size() > 2 && !conv->inputs[2].empty();
  const Tensor* const weight = editor.constant(conv->inputs[1]);
  const Tensor* const old_bias = has_bias ? editor.constant(conv->inputs[2]) : nullptr;
  if (weight == nullptr || weight->ndim() < 3 || itemsize(weight->dtype()) < 4 || !is_floating(weight->dtype()))
    return false;
  const std::int64_t axis = is_transposed ? 1 : 0;
  if (has_bias && (old_bias == nullptr || old_bias->shape() != Shape{weight->size(axis)})) return false;
  const std::optional<ChannelAffine> affine = affine_of(editor, node, side, *weight, weight->size(axis));
  if (!affine || (affine->scale && editor.is_shared(conv->inputs[1]))) return false;

  std::optional<Tensor> bias = affine->shift;
  if (has_bias) {
    const Tensor scaled = affine->scale ? *old_bias * *affine->scale : *old_bias;
    bias = bias ? scaled + *bias : scaled;
  }
  const DType dtype = weight->dtype();
  if (affine->scale) {
    Tensor factors = *affine->scale;
    while (factors.ndim() < weight->ndim() - axis) factors = factors.unsqueeze(-1);
    const Tensor scaled = (*weight * factors).astype(dtype).contiguous();
    if (!all(isfinite(scaled)).item<bool>()) return false;
    conv->inputs[1] = editor.build(node.outputs[0] + "_weight").constant(scaled).name;
  }
  if (bias) {
    conv->inputs.resize(3);
    conv->inputs[2] = editor.build(node.outputs[0] + "_bias").constant(bias->astype(dtype).contiguous()).name;
  }
  editor.rename_output(*conv, node.outputs[0]);
  return true;
}

}  // namespace

void fold_into_convolutions(Editor& editor) {
  editor.rewrite([&](Node node) {
    const std::size_t sides = node.outputs.empty() ? 0 : std::min<std::size_t>(node.inputs.size(), 2);
    for (std::size_t side = 0; side < sides; ++side) {
      if (fold(editor, node, side)) return;
    }
    editor.append(std::move(node));
  });
}

}  // namespace tenslet::detail::rewrite
