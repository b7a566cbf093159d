#include "onnx/runtime/phases.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "onnx/format/name_list.h"
#include "tenslet/binary.h"

namespace tenslet::detail::onnx {
namespace {

constexpr Operator phase{"Atan2", [](const NodeCall& node) { return TensorList{atan2(node.input(0), node.input(1))}; }};

constexpr NameList transforms{"DFT STFT"};
constexpr NameList selections{"Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze"};

class PhaseMatcher {
 public:
  PhaseMatcher(const std::vector<ProgramStep>& steps, const std::vector<Tensor>& constants) : constants_(&constants) {
    for (const ProgramStep& step : steps) {
      for (const Slot slot : step.outputs) producers_[slot] = &step;
    }
    producers_.erase(no_slot);
  }

  /// y and x, if the step is `where(x < 0, where(y > 0, a + pi, a - pi), a)` for `a = atan(y / x)`; otherwise nothing.
  SlotList parts_of(const ProgramStep& step) const {
    if (step.op->name != "Where" || step.inputs.size() != 3) return {};
    const Slot angle = step.inputs[2];
    const ProgramStep* const arc = producer(angle, {"Atan"}, 1);
    const ProgramStep* const slope = arc != nullptr ? producer(arc->inputs[0], {"Div"}, 2) : nullptr;
    const ProgramStep* const turn = producer(step.inputs[1], {"Where"}, 3);
    if (slope == nullptr || turn == nullptr) return {};
    const Slot y = slope->inputs[0];
    const Slot x = slope->inputs[1];
    const bool fits = is(step.inputs[0], {"Less"}, x, 0) && is(turn->inputs[0], {"Greater GreaterOrEqual"}, y, 0) &&
                      is(turn->inputs[1], {"Add"}, angle, std::numbers::pi) &&
                      is(turn->inputs[2], {"Sub"}, angle, std::numbers::pi);
    return fits && is_spectral(y) && is_spectral(x) ? slope->inputs : SlotList();
  }

 private:
  const ProgramStep* producer(Slot slot, NameList operators, std::size_t least_inputs) const {
    const auto found = producers_.find(slot);
    if (found == producers_.end()) return nullptr;
    const ProgramStep& step = *found->second;
    return operators.contains(step.op->name) && step.inputs.size() >= least_inputs ? &step : nullptr;
  }

  /// Whether the slot is made by one of these operators from the operand and the number.
  bool is(Slot slot, NameList operators, Slot operand, double number) const {
    const ProgramStep* const step = producer(slot, operators, 2);
    if (step == nullptr || step->inputs[0] != operand) return false;
    const Tensor& constant = (*constants_)[step->inputs[1]];
    // The nearest float16 is within this of pi.
    constexpr double tolerance = 4e-4;
    return constant.defined() && constant.ndim() == 0 && is_floating(constant.dtype()) &&
           std::abs(constant.item<double>() - number) <= tolerance * number;
  }

  bool is_spectral(Slot slot) const {
    // The steps may still hold a cycle.
    constexpr int most_selections = 16;
    for (int count = 0; count < most_selections; ++count) {
      const ProgramStep* const step = producer(slot, selections, 1);
      if (step == nullptr) break;
      slot = step->inputs[0];
    }
    return producer(slot, transforms, 1) != nullptr;
  }

  const std::vector<Tensor>* constants_;
  std::unordered_map<Slot, const ProgramStep*> producers_;
};

}  // namespace

void use_atan2_for_phases(std::vector<ProgramStep>& steps, const std::vector<Tensor>& constants) {
  if (std::ranges::none_of(steps, [](const ProgramStep& step) { return transforms.contains(step.op->name); })) return;
  const PhaseMatcher matcher(steps, constants);
  for (ProgramStep& step : steps) {
    SlotList parts = matcher.parts_of(step);
    if (parts.empty()) continue;
    step.op = &phase;
    step.inputs = std::move(parts);
  }
}

}  // namespace tenslet::detail::onnx
