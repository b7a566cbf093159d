#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/fail.h"
#include "onnx/format/writer.h"
#include "onnx/operators/operator.h"
#include "onnx/rewrite/rewrites.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail::rewrite {
namespace {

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
struct Weight {
  std::size_t input = 0;
  Tensor values;
  /// The axis that gets a scale for each position.
  std::int64_t axis = 0;
};

std::vector<Weight> weights_of(const Editor& editor, const Node& node) {
  std::vector<Weight> weights;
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

bool suits_integer_kernels(const Node& node, const Weight& weight) {
  const bool is_product = (node.op_type == "MatMul" || node.op_type == "Gemm") && weight.values.ndim() == 2;
  return weight.input == 1 && (is_product || node.op_type == "Conv") &&
         weight.values.size() / weight.values.size(weight.axis) >= least_integer_depth;
}

bool has_bias(const Node& node) { return node.inputs.size() > 2 && !node.inputs[2].empty(); }

float scale_of(Range range) {
  const float step = range.high / 255 - range.low / 255;
  return std::isnormal(step) ? step : 1;
}

onnx::Attribute cast_to_float() { return {"to", onnx::code_of_dtype(DType::float32)}; }

class Quantizer {
 public:
  Quantizer(Editor& editor, const Ranges& ranges) : editor_(editor), ranges_(ranges) {
    editor.rewrite([&](Node node) {
      make_room_for_bias(node);
      editor.append(std::move(node));
    });
  }

  void visit(Node node) {
    for (const Weight& weight : weights_of(editor_, node)) {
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
  /// The names of a weight's integers and scales.
  struct Stored {
    std::string integers;
    std::string scales;
  };

  /// A weight's name, and the axis of its channels.
  using Channels = std::pair<std::string, std::int64_t>;

  struct Product {
    Channels weight;
    std::int64_t channels = 0;
    float input_scale = 1;
  };

  /// Symmetric, so that zero stays zero. The scales broadcast against the weight, unless they are to be a vector.
  Stored store(const std::string& name, const Weight& weight, std::int64_t limit, bool as_vector) {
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
    return entry->second = {editor_.add_constant(name + "_int8", integers),
                            editor_.add_constant(name + "_scale", as_vector ? scales.flatten() : scales)};
  }

  /// Every opset has these two operators, and runtimes fold them as they load the model.
  std::string restored(const std::string& name, const Weight& weight) {
    const Stored stored = store(name, weight, stored_limit, false);
    std::string& result = made_[stored.integers];
    if (result.empty()) {
      const std::string widened = editor_.append("Cast", {stored.integers}, name + "_widened", {cast_to_float()});
      result = editor_.append("Mul", {widened, stored.scales}, name + "_restored");
    }
    return result;
  }

  /// Runtimes turn a product's bias into an int32 at the scale of the sums, which a channel of tiny weights would
  /// overflow. They take a constant that is added afterwards for a bias too.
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
    for (const Weight& weight : weights_of(editor_, node)) {
      const auto range = ranges_.find(node.inputs[0]);
      if (range == ranges_.end() || !suits_integer_kernels(node, weight)) continue;
      const Product product{{node.inputs[1], weight.axis}, weight.values.size(weight.axis), scale_of(range->second)};
      if (has_bias(node)) raise(product, node.inputs[2]);
      products_[node.outputs[0]] = product;
    }
  }

  std::string dequantized(const std::string& name, const Weight& weight) {
    const Stored stored = store(name, weight, multiplied_limit, true);
    std::string& result = made_[stored.integers];
    if (result.empty()) {
      const std::string zero =
          editor_.add_constant(name + "_zero", zeros({weight.values.size(weight.axis)}, DType::int8));
      result = editor_.append("DequantizeLinear", {stored.integers, stored.scales, zero}, name + "_dequantized",
                              {{"axis", weight.axis}});
    }
    return result;
  }

  /// Older opsets dequantize with one scale, so the scales of the channels are applied to the result.
  void scale_afterwards(Node node, const Weight& weight) {
    const std::string name = node.inputs[1];
    const Stored stored = store(name, weight, multiplied_limit, true);
    const std::string one = editor_.add_constant(name + "_one", ones({}));
    const std::string zero = editor_.add_constant(name + "_zero", zeros({}, DType::int8));
    node.inputs[1] = editor_.append("DequantizeLinear", {stored.integers, one, zero}, name + "_dequantized");
    Tensor scales = *editor_.constant(stored.scales);
    if (has_bias(node))
      node.inputs[2] = editor_.add_constant(node.inputs[2] + "_unscaled", *editor_.constant(node.inputs[2]) / scales);
    while (node.op_type == "Conv" && scales.ndim() + 1 < weight.values.ndim()) scales = scales.unsqueeze(-1);
    const std::string output = std::exchange(node.outputs[0], editor_.fresh_name(node.outputs[0] + "_unscaled"));
    Node product{"Mul", {node.outputs[0], editor_.add_constant(output + "_scale", scales)}, {output}};
    editor_.append(std::move(node));
    editor_.append(std::move(product));
  }

  std::string through_bytes(const std::string& name, Range range) {
    std::string& result = made_[name];
    if (!result.empty()) return result;
    const float scale = scale_of(range);
    const std::string scale_name = editor_.add_constant(name + "_scale", full({}, scale));
    const std::string zero =
        editor_.add_constant(name + "_zero", full({}, std::lround(-range.low / scale), DType::uint8));
    const std::string bytes = editor_.append("QuantizeLinear", {name, scale_name, zero}, name + "_uint8");
    return result = editor_.append("DequantizeLinear", {bytes, scale_name, zero}, name + "_dequantized");
  }

  void gather_rows(const Node& node, const Weight& table) {
    const Stored stored = store(node.inputs[0], table, stored_limit, false);
    const std::string& output = node.outputs[0];
    const std::string rows = editor_.append("Gather", {stored.integers, node.inputs[1]}, output + "_int8");
    const std::string scales = editor_.append("Gather", {stored.scales, node.inputs[1]}, output + "_scale");
    const std::string widened = editor_.append("Cast", {rows}, output + "_widened", {cast_to_float()});
    editor_.append({"Mul", {widened, scales}, {output}, {}, node.name, {}, {}, node.notes});
  }

  void multiply_dynamically(const Node& node, const Weight& weight) {
    const Weight columns{1, weight.axis == 0 ? weight.values.t() : weight.values, 1};
    const Stored stored = store(node.inputs[1], columns, multiplied_limit, true);
    std::vector<std::string>& input = dynamic_inputs_[node.inputs[0]];
    if (input.empty()) {
      for (const char* const suffix : {"_uint8", "_scale", "_zero"})
        input.push_back(editor_.fresh_name(node.inputs[0] + suffix));
      editor_.append({"DynamicQuantizeLinear", {node.inputs[0]}, input});
    }
    const std::string& output = node.outputs[0];
    const std::string sums = editor_.fresh_name(output + "_int32");
    editor_.append({"MatMulInteger", {input[0], stored.integers, input[2]}, {sums}, {}, node.name, {}, {}, node.notes});
    const std::string widened = editor_.append("Cast", {sums}, output + "_widened", {cast_to_float()});
    const std::string scales = editor_.append("Mul", {input[1], stored.scales}, output + "_scale");
    if (!has_bias(node)) return editor_.append({"Mul", {widened, scales}, {output}});
    const std::string scaled = editor_.append("Mul", {widened, scales}, output + "_scaled");
    editor_.append({"Add", {scaled, node.inputs[2]}, {output}});
  }

  Editor& editor_;
  const Ranges& ranges_;
  /// By the name of the result.
  std::map<std::string, Product> products_;
  std::map<Channels, Tensor> least_scales_;
  std::map<std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t, bool>, Stored> stored_;
  /// By the name of a value or of stored integers: the float value that stands for it.
  std::map<std::string, std::string> made_;
  std::map<std::string, std::vector<std::string>> dynamic_inputs_;
};

}  // namespace

std::vector<std::string> values_to_calibrate(Editor& editor) {
  std::vector<std::string> names;
  editor.rewrite([&](Node node) {
    const auto suits = [&](const Weight& weight) { return suits_integer_kernels(node, weight); };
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
  std::map<std::string, std::string> narrowed;
  std::map<std::string, std::string> widened;
  editor.rewrite([&](Node node) {
    for (const Weight& weight : weights_of(editor, node)) {
      const std::string name = node.inputs[weight.input];
      if (!narrowed.contains(name)) {
        const Tensor values = weight.values.astype(DType::float16);
        // The least normal float16.
        if (const auto largest = max(abs(values)).item<float>(); !std::isfinite(largest) || largest < 0x1p-14F)
          continue;
        narrowed[name] = editor.add_constant(name + "_float16", values);
      }
      if (node.op_type == "Gather") {
        node.inputs[0] = narrowed[name];
        const std::string output = std::exchange(node.outputs[0], editor.fresh_name(node.outputs[0] + "_float16"));
        Node cast{"Cast", node.outputs, {output}, {cast_to_float()}};
        editor.append(std::move(node));
        return editor.append(std::move(cast));
      }
      if (!widened.contains(name))
        widened[name] = editor.append("Cast", {narrowed[name]}, name + "_widened", {cast_to_float()});
      node.inputs[weight.input] = widened[name];
    }
    editor.append(std::move(node));
  });
}

}  // namespace tenslet::detail::rewrite
