#pragma once

#include <cstdint>
#include <tuple>

namespace tenslet::detail {

/// For "recurrence": every time step of an LSTM or a GRU with the standard activations, in one or two directions.
///
/// The operands are row-major, and all but the lengths are float32:
///
///     0  [steps, batch, directions, gates * hidden]  the input projections, with the biases added
///     1  [directions, hidden, gates * hidden]        the recurrent weights
///     2  [batch], int32                              the length of each sequence
///     3  [directions, batch, hidden]                 the initial hidden states
///     4  LSTM: the initial cell states, shaped as 3. GRU: [directions, hidden], the candidate's recurrent bias
///
/// The results are the hidden state of every step as [steps, batch, directions, hidden], the final hidden states and,
/// for an LSTM, the final cell states. Outputs past a sequence's end are zeros, as are an empty sequence's final
/// states.
struct RecurrenceAttributes {
  /// An LSTM's gates are in ONNX's order: input, output, forget, candidate. A GRU's are update, reset, candidate, and
  /// its reset gate is applied after the recurrent product (ONNX's `linear_before_reset`).
  bool is_lstm = true;
  /// Whether the first direction runs backwards, as a second always does.
  bool is_reversed = false;

  std::int64_t gate_count() const { return is_lstm ? 4 : 3; }
  auto fields() const { return std::tie(is_lstm, is_reversed); }
};

}  // namespace tenslet::detail
