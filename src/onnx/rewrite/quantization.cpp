#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/fail.h"
#include "onnx/operators/operator.h"
#include "onnx/rewrite/rewrites.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail::rewrite {
namespace {

using onnx::Term;

/// A smaller weight would save less than the nodes that restore it take.
constexpr std::int64_t least_weight_size = 128;
/// Shorter sums, as in a first layer or a depthwise one, gain nothing from integers and lose the most by them.
constexpr std::int64_t least_integer_depth = 32;

/// A channel of smaller steps is taken for zeros, so that dividing by its scale cannot overflow.
constexpr double least_scale = 1e-25;

constexpr std::int64_t stored_limit = 127;
/// On x86 without VNNI, runtimes add two products of a byte and a weight in 16 bits, which larger weights overflow.
constexpr std::int64_t multiplied_limit = 64;

constexpr std::int64_t calibrated_opset = 10;
constexpr std::int64_t dynamic_opset = 11;
constexpr std::int64_t per_channel_opset = 13;

/// An input of a node that is a float32 weight.
struct WeightInput {
  std::size_t input = 0;
  Tensor values;
  /// The axis that gets a scale for each position.
  std::int64_t axis = 0;
};

std::vector<WeightInput> weights_of(const Editor& editor, const Node& node) {
  std::vector<WeightInput> weights;
  const auto add = [&](std::size_t input, std::int64_t axis) {
    const Tensor* const values = input < node.inputs.size() ? editor.constant(node.inputs[input]) : nullptr;
    if (values == nullptr || values->dtype() != DType::float32 || values->ndim() < 2) return;
    if (values->size() >= least_weight_size && all(isfinite(*values)).item<bool>())
      weights.push_back({input, *values, axis < 0 ? axis + values->ndim() : axis});
  };
  if (is_standard(node, "Conv")) add(1, 0);
  if (is_standard(node, "ConvTranspose")) add(1, 1);
  // A transpose that is not folded reads a tied weight, such as an embedding that also scores the outputs.
  if (is_standard(node, "Gather") || is_standard(node, "Transpose")) add(0, 0);
  if (is_standard(node, "Gemm")) add(1, onnx::NodeCall(node, editor.opset(), {}).flag("transB") ? 0 : 1);
  if (is_standard(node, "MatMul")) {
    add(1, -1);
    add(0, -2);
  }
  if (is_standard(node, "LSTM") || is_standard(node, "GRU") || is_standard(node, "RNN")) {
    add(1, 1);
    add(2, 1);
  }
  return weights;
}

bool suits_integer_kernels(const Node& node, const WeightInput& weight) {
  const bool is_product = (node.op_type == "MatMul" || node.op_type == "Gemm") && weight.values.ndim() == 2;
  return weight.input == 1 && (is_product || node.op_type == "Conv") &&
         weight.values.size() / weight.values.size(weight.axis) >= least_integer_depth;
}

bool has_bias(const Node& node) { return node.inputs.size() > 2 && !node.inputs[2].empty(); }

float scale_of(Range range) {
  const float step = range.high / 255 - range.low / 255;
  return std::isnormal(step) ? step : 1;
}

/// Gives a new node the name and the metadata of the one that it replaces.
void inherit(Node& node, const Node& replaced) {
  node.name = replaced.name;
  node.notes = replaced.notes;
}

class Quantizer {
 public:
  Quantizer(Editor& editor, const Ranges& ranges) : editor_(editor), ranges_(ranges) {
    editor.rewrite([&](Node node) {
      make_room_for_bias(node);
      editor.append(std::move(node));
    });
  }

  void visit(Node node) {
    for (const WeightInput& weight : weights_of(editor_, node)) {
      const onnx::NodeCall call(node, editor_.opset(), {});
      if (node.op_type == "Gather" && call.integer("axis", 0) == 0) return gather_rows(node, weight);
      const auto range = ranges_.find(node.inputs[0]);
      if (!suits_integer_kernels(node, weight)) {
        node.inputs[weight.input] = restored(node.inputs[weight.input], weight);
      } else if (range != ranges_.end() && editor_.opset() >= per_channel_opset) {
        node.inputs[0] = through_bytes(node.inputs[0], range->second);
        node.inputs[1] = dequantized(node.inputs[1], weight);
      } else if (range != ranges_.end() && (!has_bias(node) || editor_.constant(node.inputs[2]) != nullptr)) {
        node.inputs[0] = through_bytes(node.inputs[0], range->second);
        return scale_afterwards(std::move(node), weight);
      } else if (node.op_type != "Conv" && editor_.opset() >= dynamic_opset && !call.flag("transA") &&
                 call.real("alpha", 1) == 1 && call.real("beta", 1) == 1) {
        return multiply_dynamically(node, weight);
      } else {
        node.inputs[1] = restored(node.inputs[1], weight);
      }
    }
    editor_.append(std::move(node));
  }

 private:
  /// A weight's int8 values and their scales.
  struct StoredWeight {
    Term integers;
    Term scales;
  };

  /// A weight's name, and the axis of its channels.
  using Channels = std::pair<std::string, std::int64_t>;

  struct Product {
    Channels weight;
    std::int64_t channels = 0;
    float input_scale = 1;
  };

  /// Symmetric per-channel quantization. The scales broadcast against the weight, unless they are to be a vector.
  StoredWeight store(const std::string& name, const WeightInput& weight, std::int64_t limit, bool as_vector) {
    const auto [entry, is_new] = stored_.try_emplace({name, weight.values.strides()[0], weight.axis, limit, as_vector});
    if (!is_new) return entry->second;
    Axes others;
    for (std::int64_t axis = 0; axis < weight.values.ndim(); ++axis) {
      if (axis != weight.axis) others.push_back(axis);
    }
    Tensor steps = max(abs(weight.values), others, {.keepdims = true}) / limit;
    if (const auto least = least_scales_.find({name, weight.axis});
        least != least_scales_.end() && limit == multiplied_limit)
      steps = maximum(steps, least->second.reshape(steps.shape()));
    const Tensor scales = where(steps >= least_scale, steps, 1);
    const Tensor integers = round(weight.values / scales).astype(DType::int8).contiguous();
    return entry->second = {editor_.build(name + "_int8").constant(integers),
                            editor_.build(name + "_scale").constant(as_vector ? scales.flatten() : scales)};
  }

  /// Weight-only quantization: Cast and Mul restore the floats. Every opset has them, and runtimes fold them.
  std::string restored(const std::string& name, const WeightInput& weight) {
    const StoredWeight stored = store(name, weight, stored_limit, false);
    std::string& result = made_[stored.integers.name];
    if (result.empty()) {
      const Term widened = editor_.build(name + "_widened").cast(stored.integers, DType::float32);
      result = editor_.build(name + "_restored").emit("Mul", {widened, stored.scales}).name;
    }
    return result;
  }

  /// Runtimes quantize a product's bias, or a constant added after it, to int32 at the scale of input times weight.
  /// That overflows in a channel of tiny weights, so this sets a least scale for each channel.
  void make_room_for_bias(const Node& node) {
    const auto raise = [&](const Product& product, const std::string& name) {
      const Tensor* const bias = editor_.constant(name);
      if (bias == nullptr || (bias->size() != product.channels && bias->size() != 1)) return;
      const Tensor least = abs(bias->flatten().broadcast_to({product.channels})) / (product.input_scale * 0x1p30);
      Tensor& scales = least_scales_[product.weight];
      scales = scales.defined() ? maximum(scales, least) : least;
    };
    for (std::size_t side = 0; side < 2 && is_standard(node, "Add") && node.inputs.size() == 2; ++side) {
      if (const auto found = products_.find(node.inputs[side]); found != products_.end())
        raise(found->second, node.inputs[1 - side]);
    }
    for (const WeightInput& weight : weights_of(editor_, node)) {
      const auto range = ranges_.find(node.inputs[0]);
      if (range == ranges_.end() || !suits_integer_kernels(node, weight)) continue;
      const Product product{{node.inputs[1], weight.axis}, weight.values.size(weight.axis), scale_of(range->second)};
      if (has_bias(node)) raise(product, node.inputs[2]);
      products_[node.outputs[0]] = product;
    }
  }

  std::string dequantized(const std::string& name, const WeightInput& weight) {
    const StoredWeight stored = store(name, weight, multiplied_limit, true);
    std::string& result = made_[stored.integers.name];
    if (result.empty()) {
      const Term zero = editor_.build(name + "_zero").constant(zeros({weight.values.size(weight.axis)}, DType::int8));
      const onnx::Terms inputs{stored.integers, stored.scales, zero};
      result = editor_.build(name + "_dequantized").emit("DequantizeLinear", inputs, {{"axis", weight.axis}}).name;
    }
    return result;
  }

  /// Older opsets dequantize with one scale, so the scales of the channels are applied to the result.
  void scale_afterwards(Node node, const WeightInput& weight) {
    const std::string name = node.inputs[1];
    const StoredWeight stored = store(name, weight, multiplied_limit, true);
    const Term one = editor_.build(name + "_one").number(1, DType::float32);
    const Term zero = editor_.build(name + "_zero").number(0, DType::int8);
    node.inputs[1] = editor_.build(name + "_dequantized").emit("DequantizeLinear", {stored.integers, one, zero}).name;
    Tensor scales = *editor_.constant(stored.scales.name);
    if (has_bias(node)) {
      const Tensor bias = *editor_.constant(node.inputs[2]) / scales;
      node.inputs[2] = editor_.build(node.inputs[2] + "_unscaled").constant(bias).name;
    }
    while (node.op_type == "Conv" && scales.ndim() + 1 < weight.values.ndim()) scales = scales.unsqueeze(-1);
    const Term unscaled{editor_.fresh_name(node.outputs[0] + "_unscaled")};
    const std::string output = std::exchange(node.outputs[0], unscaled.name);
    editor_.append(std::move(node));
    editor_.build().emit_as({output}, "Mul", {unscaled, editor_.build(output + "_scale").constant(scales)});
  }

  /// Static quantization: a QuantizeLinear and DequantizeLinear pair, which runtimes fuse into the product after it.
  std::string through_bytes(const std::string& name, Range range) {
    std::string& result = made_[name];
    if (!result.empty()) return result;
    const float step = scale_of(range);
    const Term scale = editor_.build(name + "_scale").number(step, DType::float32);
    const Term zero = editor_.build(name + "_zero").number(std::lround(-range.low / step), DType::uint8);
    const Term bytes = editor_.build(name + "_uint8").emit("QuantizeLinear", {{name}, scale, zero});
    return result = editor_.build(name + "_dequantized").emit("DequantizeLinear", {bytes, scale, zero}).name;
  }

  /// An embedding table stays int8, and only the rows that are looked up are dequantized.
  void gather_rows(const Node& node, const WeightInput& table) {
    const StoredWeight stored = store(node.inputs[0], table, stored_limit, false);
    const std::string& output = node.outputs[0];
    const Term indices{node.inputs[1]};
    const Term rows = editor_.build(output + "_int8").emit("Gather", {stored.integers, indices});
    const Term scales = editor_.build(output + "_scale").emit("Gather", {stored.scales, indices});
    const Term widened = editor_.build(output + "_widened").cast(rows, DType::float32);
    inherit(editor_.build().emit_as({output}, "Mul", {widened, scales}), node);
  }

  /// Dynamic quantization: the input's scale and zero point are found in each run.
  void multiply_dynamically(const Node& node, const WeightInput& weight) {
    const WeightInput columns{1, weight.axis == 0 ? weight.values.t() : weight.values, 1};
    const StoredWeight stored = store(node.inputs[1], columns, multiplied_limit, true);
    onnx::Builder out = editor_.build();
    std::vector<std::string>& input = dynamic_inputs_[node.inputs[0]];
    if (input.empty()) {
      for (const char* const suffix : {"_uint8", "_scale", "_zero"})
        input.push_back(editor_.fresh_name(node.inputs[0] + suffix));
      out.emit_as(input, "DynamicQuantizeLinear", {Term{node.inputs[0]}});
    }
    const std::string& output = node.outputs[0];
    const Term sums{editor_.fresh_name(output + "_int32"), DType::int32};
    inherit(out.emit_as({sums.name}, "MatMulInteger", {{input[0]}, stored.integers, {input[2]}}), node);
    const Term widened = editor_.build(output + "_widened").cast(sums, DType::float32);
    const Term scales = editor_.build(output + "_scale").emit("Mul", {{input[1]}, stored.scales});
    if (has_bias(node)) {
      const Term scaled = editor_.build(output + "_scaled").emit("Mul", {widened, scales});
      out.emit_as({output}, "Add", {scaled, {node.inputs[2]}});
    } else {
      out.emit_as({output}, "Mul", {widened, scales});
    }
  }

  Editor& editor_;
  const Ranges& ranges_;
  /// By the name of the result.
  std::map<std::string, Product> products_;
  std::map<Channels, Tensor> least_scales_;
  std::map<std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t, bool>, StoredWeight> stored_;
  /// By the name of a value or of stored integers: the float value that stands for it.
  std::map<std::string, std::string> made_;
  std::map<std::string, std::vector<std::string>> dynamic_inputs_;
};

}  // namespace

std::vector<std::string> values_to_calibrate(Editor& editor) {
  std::vector<std::string> names;
  editor.rewrite([&](Node node) {
    const auto suits = [&](const WeightInput& weight) { return suits_integer_kernels(node, weight); };
    if (std::ranges::any_of(weights_of(editor, node), suits) && std::ranges::find(names, node.inputs[0]) == names.end())
      names.push_back(node.inputs[0]);
    editor.append(std::move(node));
  });
  if (!names.empty() && editor.opset() < calibrated_opset) {
    fail<ArgumentError>("optimize: calibration needs opset {} or later, and the model has {}; leave it out",
                        calibrated_opset, editor.opset());
  }
  return names;
}

void quantize_to_int8(Editor& editor, const Ranges& ranges) {
  Quantizer quantizer(editor, ranges);
  editor.rewrite([&](Node node) { quantizer.visit(std::move(node)); });
}

void narrow_to_float16(Editor& editor) {
  std::map<std::string, Term> narrowed;
  std::map<std::string, std::string> widened;
  editor.rewrite([&](Node node) {
    for (const WeightInput& weight : weights_of(editor, node)) {
      const std::string name = node.inputs[weight.input];
      if (!narrowed.contains(name)) {
        const Tensor values = weight.values.astype(DType::float16);
        // The least normal float16.
        if (const auto largest = max(abs(values)).item<float>(); !std::isfinite(largest) || largest < 0x1p-14F)
          continue;
        narrowed[name] = editor.build(name + "_float16").constant(values);
      }
      if (node.op_type == "Gather") {
        node.inputs[0] = narrowed[name].name;
        const Term rows{editor.fresh_name(node.outputs[0] + "_float16")};
        const std::string output = std::exchange(node.outputs[0], rows.name);
        editor.append(std::move(node));
        editor.build().emit_as({output}, "Cast", {rows}, {{"to", onnx::code_of_dtype(DType::float32)}});
        return;
      }
      if (!widened.contains(name))
        widened[name] = editor.build(name + "_widened").cast(narrowed[name], DType::float32).name;
      node.inputs[weight.input] = widened[name];
    }
    editor.append(std::move(node));
  });
}

}  // namespace tenslet::detail::rewrite
