// User-defined functions.

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "core/tape.h"
#include "tenslet/autograd.h"

namespace tenslet::detail {

struct FunctionAccess {
  static auto& needed(FunctionContext& context) { return context.needed_; }
};

namespace {

struct FunctionRecord : NodeExtension {
  /// A saved tensor, and which of the node's inputs or outputs it is, if any.
  struct Kept {
    Saved saved;
    std::optional<std::size_t> input;
    std::optional<std::size_t> output;
  };

  void release() override {
    for (Kept& item : kept) item.saved.release();
  }

  std::shared_ptr<Function> function;
  std::vector<Kept> kept;
};

std::optional<std::size_t> position_in(const TensorList& tensors, const Tensor& tensor) {
  const auto* const found =
      std::ranges::find_if(tensors, [&](const Tensor& other) { return same_tensor(other, tensor); });
  return found == tensors.end() ? std::nullopt : std::optional<std::size_t>(found - tensors.begin());
}

void function_gradient(GradientContext& context) {
  const std::shared_ptr<Node>& recorded = detail::GradientAccess::node(context);
  const Node& node = *recorded;
  const auto& record = static_cast<const FunctionRecord&>(*node.extension);

  TensorList saved;
  for (const FunctionRecord::Kept& item : record.kept) {
    Edge edge;
    if (item.output) edge = {recorded, *item.output};
    if (item.input) edge = node.inputs[*item.input].edge;
    const Tensor value = restore(node, item.saved, edge, "saved tensor", saved.size());
    // The tape's own copies are read-only, which other libraries may refuse.
    saved.push_back(value.is_read_only() && !item.saved.original().is_read_only() ? value.copy() : value);
  }
  FunctionContext function_context;
  function_context.save_for_backward(std::move(saved));
  for (std::size_t input = 0; input < context.input_count(); ++input) {
    FunctionAccess::needed(function_context).push_back(context.needs(input));
  }
  // Pass copies: the function may write to them, and other branches of the graph may share the originals.
  TensorList grad_outputs;
  for (std::size_t output = 0; output < context.output_count(); ++output)
    grad_outputs.push_back(context.grad(output).copy());

  TensorList gradients = record.function->backward(function_context, grad_outputs);
  if (gradients.size() != context.input_count()) {
    fail<AutogradError>("{}: expected backward to return {} gradients, got {}", node.name(), context.input_count(),
                        gradients.size());
  }
  for (std::size_t input = 0; input < gradients.size(); ++input) context.set(input, std::move(gradients[input]));
}

constinit const OpDef function_op{.name = "function", .input_count = OpDef::variadic, .gradient = function_gradient};

TensorList run_forward(Function& function, FunctionContext& context, const TensorList& inputs, bool recording) {
  Shape versions;
  for (const Tensor& input : inputs) versions.push_back(static_cast<std::int64_t>(input.version()));
  const NoGrad no_grad;
  TensorList outputs = function.forward(context, inputs);
  for (std::size_t index = 0; recording && index < inputs.size(); ++index) {
    if (static_cast<std::int64_t>(inputs[index].version()) != versions[index]) {
      fail<AutogradError>("{}: forward wrote to input {}; write to a copy", function.name(), index);
    }
  }
  return outputs;
}

}  // namespace
}  // namespace tenslet::detail

namespace tenslet {

TensorList apply_function(const std::shared_ptr<Function>& function, const TensorList& inputs) {
  if (!function) detail::fail<ArgumentError>("apply_function: expected a Function, got a null pointer");
  auto record = std::make_unique<detail::FunctionRecord>();
  record->name = function->name();
  record->function = function;
  const bool recording = detail::must_record(record->name, inputs);
  FunctionContext context;
  for (const Tensor& input : inputs)
    detail::FunctionAccess::needed(context).push_back(recording && input.requires_grad());

  TensorList results = detail::run_forward(*function, context, inputs, recording);
  if (!recording) return results;

  // Each output gets a new handle. One that aliases an input or another output is copied, since the tape would not know
  // that a write to one changes the other.
  TensorList outputs;
  for (const Tensor& result : results) {
    const auto shares = [&](const Tensor& other) { return other.shares_storage(result); };
    const Tensor alias = result.detach();
    outputs.push_back(std::ranges::any_of(inputs, shares) || std::ranges::any_of(outputs, shares) ? alias.copy()
                                                                                                  : alias);
  }
  for (const Tensor& tensor : context.saved_tensors()) {
    record->kept.push_back({{}, detail::position_in(inputs, tensor), detail::position_in(results, tensor)});
    record->kept.back().saved.keep(tensor);
  }
  detail::record(detail::function_op, {}, inputs, outputs)->extension = std::move(record);
  return outputs;
}

}  // namespace tenslet
