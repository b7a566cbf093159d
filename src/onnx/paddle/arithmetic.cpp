// Elementwise operators, activations and reductions.

#include <algorithm>
#include <array>
#include <numbers>

#include "base/fail.h"
#include "onnx/paddle/translation.h"

namespace tenslet::detail::paddle {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

/// The operators that differ from ONNX's in name alone.
constexpr auto renamings = std::to_array<Renaming>({
    {"abs", "Abs"},
    {"assign", "Identity"},
    {"ceil", "Ceil"},
    {"elementwise_add", "Add"},
    {"elementwise_div", "Div"},
    {"elementwise_max", "Max"},
    {"elementwise_min", "Min"},
    {"elementwise_mul", "Mul"},
    {"elementwise_pow", "Pow"},
    {"elementwise_sub", "Sub"},
    {"erf", "Erf"},
    {"exp", "Exp"},
    {"floor", "Floor"},
    {"log", "Log"},
    {"reduce_max", "ReduceMax"},
    {"reduce_mean", "ReduceMean"},
    {"reduce_min", "ReduceMin"},
    {"reduce_sum", "ReduceSum"},
    {"relu", "Relu"},
    {"sigmoid", "Sigmoid"},
    {"sqrt", "Sqrt"},
    {"tanh", "Tanh"},
});

std::string_view onnx_name(const OpTranslation& step) {
  return std::ranges::find(renamings, step.type(), &Renaming::first)->second;
}

Term with_number(OpTranslation& step, std::string_view op_type, const Term& x, double number) {
  return step.emit(op_type, {x, step.scalar(number, x.dtype)});
}

Term times(OpTranslation& step, const Term& x, double factor) {
  return factor == 1 ? x : with_number(step, "Mul", x, factor);
}

Term plus(OpTranslation& step, const Term& x, double term) { return term == 0 ? x : with_number(step, "Add", x, term); }

Term clipped(OpTranslation& step, const Term& x, double least, double most) {
  return step.emit("Clip", {x, step.scalar(least, x.dtype), step.scalar(most, x.dtype)});
}

void unary(OpTranslation& step) { step.output("Out", step.emit(onnx_name(step), {step.input("X")})); }

/// `axis` is where the operand of lower rank starts among the axes of the other; -1 lines up their last axes.
void binary(OpTranslation& step) {
  Term x = step.input("X");
  Term y = step.input("Y");
  if (x.dtype != y.dtype) throw UnsupportedUse("operands of different types");
  const std::int64_t rank = std::max(x.rank, y.rank);
  Term& lower = x.rank < y.rank ? x : y;
  if (const std::int64_t axis = step.integer("axis", -1); axis != -1 && lower.rank < rank && lower.rank > 0) {
    if (axis < 0 || axis > rank - lower.rank)
      throw UnsupportedUse(text("axis {} for ranks {} and {}", axis, x.rank, y.rank));
    const Axes added = onnx::axis_range(lower.rank, rank - axis);
    if (!added.empty()) lower = step.emit("Unsqueeze", {lower, step.integers(added)});
  }
  step.output("Out", step.emit(onnx_name(step), {x, y}).with_rank(rank));
}

void scale(OpTranslation& step) {
  const bool is_bias_last = step.flag("bias_after_scale", true);
  const double bias = step.real("bias", 0);
  const double factor = step.real("scale", 1);
  const Term x = is_bias_last ? step.input("X") : plus(step, step.input("X"), bias);
  Term scaled;
  if (step.has_input("ScaleTensor")) {
    scaled =
        step.emit("Mul", {x, step.emit("Reshape", {step.cast(step.input("ScaleTensor"), x.dtype), step.integers({})})});
  } else {
    scaled = times(step, x, factor);
  }
  step.output("Out", is_bias_last ? plus(step, scaled, bias) : scaled);
}

void sum(OpTranslation& step) {
  const std::vector<Term> terms = step.inputs("X");
  step.output("Out", step.emit("Sum", terms));
}

void power(OpTranslation& step) {
  step.output("Out", with_number(step, "Pow", step.input("X"), step.real("factor", 1)));
}

void square(OpTranslation& step) { step.output("Out", step.emit("Mul", {step.input("X"), step.input("X")})); }

void clip(OpTranslation& step) {
  step.output("Out", clipped(step, step.input("X"), step.real("min"), step.real("max")));
}

void relu6(OpTranslation& step) { step.output("Out", clipped(step, step.input("X"), 0, step.real("threshold", 6))); }

void leaky_relu(OpTranslation& step) {
  const auto slope = static_cast<float>(step.real("alpha", 0.02));
  step.output("Out", step.emit("LeakyRelu", {step.input("X")}, {{"alpha", slope}}));
}

void hard_sigmoid(OpTranslation& step) {
  const auto slope = static_cast<float>(step.real("slope", 0.2));
  const auto offset = static_cast<float>(step.real("offset", 0.5));
  step.output("Out", step.emit("HardSigmoid", {step.input("X")}, {{"alpha", slope}, {"beta", offset}}));
}

void hard_swish(OpTranslation& step) {
  const Term x = step.input("X");
  const double offset = step.real("offset", 3);
  const double threshold = step.real("threshold", 6);
  const double divisor = step.real("scale", 6);
  if (offset == 3 && threshold == 6 && divisor == 6) {
    step.output("Out", step.emit("HardSwish", {x}));
  } else {
    const Term gate = clipped(step, plus(step, x, offset), 0, threshold);
    step.output("Out", with_number(step, "Div", step.emit("Mul", {x, gate}), divisor));
  }
}

void swish(OpTranslation& step) {
  const Term x = step.input("X");
  step.output("Out", step.emit("Mul", {x, step.emit("Sigmoid", {times(step, x, step.real("beta", 1))})}));
}

void gelu(OpTranslation& step) {
  const Term x = step.input("X");
  Term curve;
  if (step.flag("approximate")) {
    const Term cubic = step.emit("Add", {x, times(step, with_number(step, "Pow", x, 3), 0.044715)});
    curve = step.emit("Tanh", {times(step, cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  } else {
    curve = step.emit("Erf", {with_number(step, "Div", x, std::numbers::sqrt2)});
  }
  step.output("Out", times(step, step.emit("Mul", {x, plus(step, curve, 1)}), 0.5));
}

void dropout(OpTranslation& step) {
  const std::string mode = step.word("dropout_implementation", "downgrade_in_infer");
  if (mode != "downgrade_in_infer" && mode != "upscale_in_train") step.damaged("its dropout_implementation is unknown");
  const double kept = 1 - step.real("dropout_prob", 0.5);
  step.ignore({"fix_seed", "seed"});
  step.output("Out", times(step, step.input("X"), mode == "upscale_in_train" ? 1 : kept));
}

void cast(OpTranslation& step) {
  step.ignore({"in_dtype"});
  step.output("Out", step.cast(step.input("X"), step.dtype("out_dtype")));
}

void reduce(OpTranslation& step) {
  Term x = step.input("X");
  step.ignore({"in_dtype"});
  const bool is_sum = step.type() == "reduce_sum";
  if (step.integer("out_dtype", -1) >= 0) {
    x = step.cast(x, step.dtype("out_dtype"));
  } else if (is_sum && !is_floating(x.dtype) && x.dtype != DType::int64) {
    throw UnsupportedUse("a narrow integer type and no out_dtype");
  }
  const Axes listed = step.integer_list("dim");
  const bool is_whole = step.flag("reduce_all") || listed.empty();
  Axes axes;
  for (std::int64_t axis = 0; axis < x.rank; ++axis) {
    if (is_whole || std::ranges::any_of(listed, [&](std::int64_t number) { return step.axis(number, x.rank) == axis; }))
      axes.push_back(axis);
  }
  const std::int64_t keeps = step.flag("keep_dim") ? 1 : 0;
  Term result = x;
  if (x.rank > 0 && is_sum) {
    result = step.emit("ReduceSum", {x, step.integers(axes)}, {{"keepdims", keeps}});
  } else if (x.rank > 0) {
    result = step.emit(onnx_name(step), {x}, {{"axes", axes}, {"keepdims", keeps}});
  }
  step.output("Out", step.at_declared_least_rank("Out", result.with_rank(x.rank - (1 - keeps) * std::ssize(axes))));
}

constexpr auto translators = std::to_array<Translator>({
    {"abs", unary},
    {"assign", unary},
    {"cast", cast},
    {"ceil", unary},
    {"clip", clip},
    {"dropout", dropout},
    {"elementwise_add", binary},
    {"elementwise_div", binary},
    {"elementwise_max", binary},
    {"elementwise_min", binary},
    {"elementwise_mul", binary},
    {"elementwise_pow", binary},
    {"elementwise_sub", binary},
    {"erf", unary},
    {"exp", unary},
    {"floor", unary},
    {"gelu", gelu},
    {"hard_sigmoid", hard_sigmoid},
    {"hard_swish", hard_swish},
    {"leaky_relu", leaky_relu},
    {"log", unary},
    {"pow", power},
    {"reduce_max", reduce},
    {"reduce_mean", reduce},
    {"reduce_min", reduce},
    {"reduce_sum", reduce},
    {"relu", unary},
    {"relu6", relu6},
    {"scale", scale},
    {"sigmoid", unary},
    {"silu", swish},
    {"sqrt", unary},
    {"square", square},
    {"sum", sum},
    {"swish", swish},
    {"tanh", unary},
});

}  // namespace

std::span<const Translator> arithmetic_translators() { return translators; }

}  // namespace tenslet::detail::paddle
