#include "onnx/runtime/schedule.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"

namespace tenslet::detail::onnx {
namespace {

void gather_reads(ProgramStep& step) {
  step.reads = step.inputs;
  step.depends_on_data = step.op->depends_on_data;
  for (const ProgramBlock& subgraph : step.subgraphs) {
    for (const Slot slot : subgraph.captures) step.reads.push_back(slot);
    step.depends_on_data = step.depends_on_data || std::ranges::any_of(subgraph.steps, &ProgramStep::depends_on_data);
  }
  std::ranges::sort(step.reads);
  step.reads.resize(static_cast<std::size_t>(std::unique(step.reads.begin(), step.reads.end()) - step.reads.begin()));
  if (!step.reads.empty() && step.reads.front() == no_slot) step.reads.erase(step.reads.begin());
}

/// A depth-first search from each step in turn, on a stack of its own.
std::vector<std::uint32_t> sorted_order(const std::vector<ProgramStep>& steps, std::uint32_t number,
                                        std::span<const SlotFacts> facts, std::string_view origin) {
  enum class Mark : std::uint8_t { unseen, open, placed };
  struct Visit {
    std::uint32_t step;
    std::uint32_t next_read;
  };
  std::vector<Mark> marks(steps.size(), Mark::unseen);
  std::vector<std::uint32_t> order;
  std::vector<Visit> stack;
  const auto visit = [&](std::uint32_t step) {
    if (marks[step] == Mark::open)
      fail<FormatError>("{}: the graph has a cycle through {}", origin, describe(*steps[step].node));
    if (marks[step] == Mark::placed) return;
    marks[step] = Mark::open;
    stack.push_back({step, 0});
  };
  for (std::uint32_t start = 0; start < steps.size(); ++start) {
    for (visit(start); !stack.empty();) {
      Visit& top = stack.back();
      if (top.next_read == steps[top.step].reads.size()) {
        marks[top.step] = Mark::placed;
        order.push_back(top.step);
        stack.pop_back();
      } else if (const SlotFacts& read = facts[steps[top.step].reads[top.next_read++]];
                 read.owner == number && read.producer != 0) {
        visit(read.producer - 1);
      }
    }
  }
  return order;
}

}  // namespace

void schedule(ProgramBlock& block, std::uint32_t number, std::span<SlotFacts> facts, std::string_view origin) {
  std::uint32_t count = 0;
  for (ProgramStep& step : block.steps) {
    gather_reads(step);
    ++count;
    for (const Slot slot : step.outputs) facts[slot].producer = count;
  }
  const std::vector<std::uint32_t> order = sorted_order(block.steps, number, facts, origin);

  // Going backwards, the first need of a slot is its last use.
  const auto need = [&](Slot slot, auto& last_uses) {
    if (std::exchange(facts[slot].needed_by, number) == number) return;
    if (facts[slot].owner == number) return last_uses.push_back(slot);
    block.captures.push_back(slot);
  };
  block.leftovers = block.inputs;
  for (const Slot slot : block.outputs) need(slot, block.leftovers);
  std::vector<std::uint32_t> live;
  for (const std::uint32_t index : std::views::reverse(order)) {
    ProgramStep& step = block.steps[index];
    for (Slot& slot : step.outputs) slot = facts[slot].needed_by == number ? slot : no_slot;
    if (std::ranges::all_of(step.outputs, [](Slot slot) { return slot == no_slot; })) continue;
    for (const Slot slot : step.reads) need(slot, step.releases);
    live.push_back(index);
  }

  std::vector<ProgramStep> steps;
  steps.reserve(live.size());
  for (const std::uint32_t index : std::views::reverse(live)) steps.push_back(std::move(block.steps[index]));
  block.steps = std::move(steps);
}

}  // namespace tenslet::detail::onnx
