// Matrix products, normalisations and the choice of a class.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "io/quoting.h"
#include "onnx/paddle/translation.h"

namespace tenslet::detail::paddle {
namespace {

Term swap_axes(OpTranslation& step, const Term& x, std::int64_t first, std::int64_t second) {
  Axes axes = onnx::axis_range(0, x.rank);
  std::swap(axes[static_cast<std::size_t>(first)], axes[static_cast<std::size_t>(second)]);
  return step.transpose(x, axes);
}

void matmul(OpTranslation& step) {
  const bool is_first_version = step.type() == "matmul";
  const auto operand = [&](std::string_view slot, std::string_view flag) {
    Term x = step.input(slot);
    if (x.rank == 0) step.damaged("an operand has no axes");
    if (!step.flag(flag)) return x;
    if (x.rank == 1 && is_first_version) throw UnsupportedUse("a transposed vector");
    return x.rank == 1 ? x : swap_axes(step, x, x.rank - 2, x.rank - 1);
  };
  const Term x = operand("X", is_first_version ? "transpose_X" : "trans_x");
  const Term y = operand("Y", is_first_version ? "transpose_Y" : "trans_y");
  const std::int64_t rank = std::max(x.rank, y.rank) - (std::min(x.rank, y.rank) == 1 ? 1 : 0);
  Term product = step.emit("MatMul", {x, y}).with_rank(rank);
  if (const double alpha = step.real("alpha", 1); alpha != 1)
    product = step.emit("Mul", {product, step.scalar(alpha, x.dtype)});
  step.output("Out", step.at_declared_least_rank("Out", product));
}

/// The product of two tensors that are each read as a matrix, whose rows are counted by so many leading axes.
Term flattened_product(OpTranslation& step, const Term& x, std::int64_t x_axes, const Term& y, std::int64_t y_axes) {
  if (x_axes < 1 || x_axes >= x.rank || y_axes < 1 || y_axes >= y.rank)
    step.damaged(text("ranks {} and {} cannot be split after {} and {} axes", x.rank, y.rank, x_axes, y_axes));
  if (x_axes == x.rank - 1 && y.rank == 2) return step.emit("MatMul", {x, y});
  const Term product = step.emit(
      "MatMul", {step.emit("Flatten", {x}, {{"axis", x_axes}}), step.emit("Flatten", {y}, {{"axis", y_axes}})});
  const Term shape =
      step.emit("Concat", {step.extents(x, 0, x_axes), step.extents(y, y_axes, y.rank)}, {{"axis", std::int64_t{0}}});
  return step.emit("Reshape", {product, shape}).with_rank(x_axes + y.rank - y_axes);
}

void mul(OpTranslation& step) {
  step.ignore({"scale_x", "scale_y", "scale_out"});
  step.output("Out", flattened_product(step, step.input("X"), step.integer("x_num_col_dims", 1), step.input("Y"),
                                       step.integer("y_num_col_dims", 1)));
}

void fully_connected(OpTranslation& step) {
  step.ignore({"@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"});
  Term y = flattened_product(step, step.input("Input"), step.integer("in_num_col_dims", 1), step.input("W"), 1);
  if (step.has_input("Bias")) y = step.emit("Add", {y, step.input("Bias")});
  const std::string activation = step.word("activation_type");
  if (!activation.empty() && activation != "relu") throw UnsupportedUse(text("the activation {}", legible(activation)));
  step.output("Out", activation.empty() ? y : step.emit("Relu", {y}));
}

void batch_norm(OpTranslation& step) {
  const Term x = step.input("X");
  if (x.rank < 2) step.damaged("its input has no axis of channels");
  if (step.flag("use_global_stats")) step.ignore({"trainable_statistics"});
  step.ignore({"momentum"});
  const std::int64_t channels = step.word("data_layout") == "NHWC" ? x.rank - 1 : 1;
  const Term y = step.emit("BatchNormalization",
                           {swap_axes(step, x, 1, channels), step.input("Scale"), step.input("Bias"),
                            step.input("Mean"), step.input("Variance")},
                           {{"epsilon", static_cast<float>(step.real("epsilon", 1e-5))}});
  step.output("Y", swap_axes(step, y, 1, channels));
}

void layer_norm(OpTranslation& step) {
  const Term x = step.input("X");
  const std::int64_t axis = step.axis(step.integer("begin_norm_axis", 1), x.rank);
  // Paddle keeps the scale and the bias flat, however many axes they cover.
  const auto unflattened = [&](std::string_view slot) {
    const Term flat = step.input(slot);
    return axis == x.rank - 1 ? flat : step.emit("Reshape", {flat, step.extents(x, axis, x.rank)});
  };
  std::vector<Term> inputs{x};
  inputs.push_back(step.has_input("Scale")
                       ? unflattened("Scale")
                       : step.emit("Expand", {step.scalar(1, x.dtype), step.extents(x, axis, x.rank)}));
  if (step.has_input("Bias")) inputs.push_back(unflattened("Bias"));
  const auto epsilon = static_cast<float>(step.real("epsilon", 1e-5));
  step.output("Y", step.emit("LayerNormalization", inputs, {{"axis", axis}, {"epsilon", epsilon}}));
}

void softmax(OpTranslation& step) {
  const Term x = step.input("X");
  step.ignore({"data_format"});
  const std::int64_t axis = step.axis(step.integer("axis", -1), x.rank);
  step.output("Out", step.emit(step.type() == "softmax" ? "Softmax" : "LogSoftmax", {x}, {{"axis", axis}}));
}

void arg_max(OpTranslation& step) {
  const Term x = step.input("X");
  const std::int64_t keeps = step.flag("keepdims") ? 1 : 0;
  const std::int64_t axis = step.axis(step.integer("axis"), x.rank);
  const Term found = step.emit("ArgMax", {x}, {{"axis", axis}, {"keepdims", keeps}});
  const DType dtype = step.integer("dtype", -1) < 0 ? DType::int64 : step.dtype("dtype");
  const Term indices = step.cast(found.with_rank(x.rank - 1 + keeps), dtype);
  step.output("Out", step.at_declared_least_rank("Out", indices));
}

constexpr auto translators = std::to_array<Translator>({
    {"arg_max", arg_max},
    {"batch_norm", batch_norm},
    {"fc", fully_connected},
    {"layer_norm", layer_norm},
    {"log_softmax", softmax},
    {"matmul", matmul},
    {"matmul_v2", matmul},
    {"mul", mul},
    {"softmax", softmax},
});

}  // namespace

std::span<const Translator> layer_translators() { return translators; }

}  // namespace tenslet::detail::paddle
