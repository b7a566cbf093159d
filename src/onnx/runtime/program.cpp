#include "onnx/runtime/program.h"

#include <algorithm>
#include <typeinfo>

#include "base/fail.h"
#include "base/interruption.h"
#include "compile/recorder.h"
#include "io/quoting.h"

namespace tenslet::detail::onnx {
namespace {

/// Throws the error that is being handled again, behind a prefix. Any class but `Kinds` passes as it is.
template <class... Kinds>
[[noreturn]] void rethrow_behind(const std::string& prefix, const Error& error) {
  ((typeid(error) == typeid(Kinds) ? throw Kinds(prefix + error.what()) : void()), ...);
  throw;
}

void run_step(const Step& step, std::span<Tensor> slots) {
  SmallVector<Tensor, 9> inputs;
  for (const Slot slot : step.inputs) inputs.push_back(slots[slot]);
  const Subgraphs subgraphs(step, slots);
  TensorList results = step.op->lower(NodeCall(*step.node, step.opset, inputs, &subgraphs, step.draws.get()));
  for (std::size_t index = 0; index < step.outputs.size(); ++index) {
    if (step.outputs[index] == no_slot) continue;
    if (index >= results.size() || !results[index].defined())
      fail<FormatError>("the node lists an output {}, which the operator does not give", index);
    slots[step.outputs[index]] = std::move(results[index]);
  }
  for (const Slot slot : step.releases) slots[slot] = Tensor();
}

void run_steps(std::span<const Step> steps, std::span<Tensor> slots, std::string_view opening) {
  for (const Step& step : steps) {
    check_interruption();
    if (active_tracer != nullptr) graph::label_nodes(label_of(*step.node));
    try {
      run_step(step, slots);
    } catch (const Error& error) {
      rethrow_behind<ShapeError, IndexError, DTypeError, ArgumentError, AutogradError, FormatError, Error>(
          text("{}in {}: ", opening, describe(*step.node)), error);
    }
  }
}

}  // namespace

std::string_view label_of(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

std::string describe(const Node& node) {
  return text("the {} node {}{}", legible(node.op_type), node.name.empty() ? "that makes " : "",
              in_quotes(label_of(node)));
}

TensorList Subgraph::run(TensorList inputs) const {
  if (inputs.size() != block_->inputs.size()) {
    fail<FormatError>("expected the graph {} to take {} inputs, but it takes {}", in_quotes(block_->attribute),
                      inputs.size(), block_->inputs.size());
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) slots_[block_->inputs[index]] = std::move(inputs[index]);
  // The body of a loop may have no steps.
  check_interruption();
  run_steps(block_->steps, slots_, "");
  TensorList outputs;
  for (const Slot slot : block_->outputs) outputs.push_back(slots_[slot]);
  for (const Slot slot : block_->leftovers) slots_[slot] = Tensor();
  return outputs;
}

Subgraph Subgraphs::at(std::string_view attribute) const {
  const auto found = std::ranges::find(step_->subgraphs, attribute, &Block::attribute);
  if (found == step_->subgraphs.end()) fail<FormatError>("expected a graph as the attribute {}", in_quotes(attribute));
  return {*found, slots_};
}

void Program::run(std::span<Tensor> slots, std::size_t first, std::size_t last) const {
  run_steps(std::span(steps()).subspan(first, last - first), slots, "Model.run: ");
}

}  // namespace tenslet::detail::onnx
