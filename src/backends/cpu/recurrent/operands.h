#pragma once

#include "backends/cpu/kernel_list.h"
#include "base/fail.h"
#include "base/recurrence_attributes.h"

namespace tenslet::detail {

void list_reference_recurrence(KernelList& list);
void list_simd_recurrence(KernelList& list);

/// The rows of a call of "recurrence", whose lengths have been checked.
class RecurrenceOperands {
 public:
  explicit RecurrenceOperands(const KernelCall& call)
      : attributes(call.attributes<RecurrenceAttributes>()),
        steps(call.output().shape[0]),
        batch(call.output().shape[1]),
        directions(call.output().shape[2]),
        hidden(call.output().shape[3]),
        width(hidden * attributes.gate_count()),
        call_(&call) {
    for (std::int64_t row = 0; row < batch; ++row) {
      if (length(row) < 0 || length(row) > steps)
        fail<ArgumentError>("recurrence: expected sequence_lens from 0 to {}, got {}", steps, length(row));
    }
  }

  RecurrenceAttributes attributes;
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t directions;
  std::int64_t hidden;
  /// The features of all the gates.
  std::int64_t width;

  std::int64_t length(std::int64_t row) const { return static_cast<const std::int32_t*>(call_->input(2).data)[row]; }
  /// The step that a direction takes after `count` others.
  std::int64_t step_at(std::int64_t direction, std::int64_t count) const {
    return attributes.is_reversed || direction > 0 ? steps - 1 - count : count;
  }

  const float* products(std::int64_t step, std::int64_t row, std::int64_t direction) const {
    return input(0) + ((step * batch + row) * directions + direction) * width;
  }
  const float* weights(std::int64_t direction) const { return input(1) + direction * hidden * width; }
  const float* recalled_bias(std::int64_t direction) const { return input(4) + direction * hidden; }
  float* state(std::int64_t step, std::int64_t row, std::int64_t direction) const {
    return output(0) + ((step * batch + row) * directions + direction) * hidden;
  }

  /// `which` is 0 for the state, and 1 for an LSTM's cell.
  const float* first(std::size_t which, std::int64_t row, std::int64_t direction) const {
    return input(3 + which) + (direction * batch + row) * hidden;
  }
  float* last(std::size_t which, std::int64_t row, std::int64_t direction) const {
    return output(1 + which) + (direction * batch + row) * hidden;
  }

 private:
  const float* input(std::size_t index) const { return static_cast<const float*>(call_->input(index).data); }
  float* output(std::size_t index) const { return static_cast<float*>(call_->output(index).data); }

  const KernelCall* call_;
};

}  // namespace tenslet::detail
