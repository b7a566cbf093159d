#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/recurrent/operands.h"

namespace tenslet::detail {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

void run_sequence(const RecurrenceOperands& operands, std::int64_t row, std::int64_t direction) {
  const std::int64_t hidden = operands.hidden;
  const bool is_lstm = operands.attributes.is_lstm;
  float* const state = operands.last(0, row, direction);
  float* const cell = is_lstm ? operands.last(1, row, direction) : nullptr;
  for (std::int64_t unit = 0; unit < hidden; ++unit) {
    state[unit] = operands.length(row) > 0 ? operands.first(0, row, direction)[unit] : 0;
    if (is_lstm) cell[unit] = operands.length(row) > 0 ? operands.first(1, row, direction)[unit] : 0;
  }

  for (std::int64_t count = 0; count < operands.steps; ++count) {
    const std::int64_t step = operands.step_at(direction, count);
    float* const next = operands.state(step, row, direction);
    std::fill_n(next, hidden, 0);
    if (step >= operands.length(row)) continue;
    for (std::int64_t unit = 0; unit < hidden; ++unit) {
      const auto given = [&](int gate) { return operands.products(step, row, direction)[gate * hidden + unit]; };
      const auto recalled = [&](int gate) {
        double sum = 0;
        for (std::int64_t other = 0; other < hidden; ++other)
          sum += double{state[other]} * operands.weights(direction)[other * operands.width + gate * hidden + unit];
        return sum;
      };
      const auto opened = [&](int gate) { return logistic(given(gate) + recalled(gate)); };
      if (is_lstm) {
        cell[unit] = static_cast<float>(opened(0) * std::tanh(given(3) + recalled(3)) + opened(2) * cell[unit]);
        next[unit] = static_cast<float>(opened(1) * std::tanh(cell[unit]));
      } else {
        const double candidate =
            std::tanh(given(2) + opened(1) * (recalled(2) + operands.recalled_bias(direction)[unit]));
        next[unit] = static_cast<float>((1 - opened(0)) * candidate + opened(0) * state[unit]);
      }
    }
    std::copy_n(next, hidden, state);
  }
}

void recurrence(const KernelCall& call) {
  const RecurrenceOperands operands(call);
  for (std::int64_t direction = 0; direction < operands.directions; ++direction) {
    for (std::int64_t row = 0; row < operands.batch; ++row) run_sequence(operands, row, direction);
  }
}

}  // namespace

void list_reference_recurrence(KernelList& list) { list.push_back({"recurrence", DType::float32, recurrence}); }

}  // namespace tenslet::detail
