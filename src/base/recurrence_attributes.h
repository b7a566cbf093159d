#pragma once

#include <cstdint>
#include <tuple>

namespace tenslet::detail {

/// For "recurrence": every step of an LSTM or a GRU with the usual activations, in one or two directions.
///
/// The operands are row-major, and float32 but for the lengths:
///
///     0  [steps, batch, directions, gates * hidden]  the inputs' products, with the biases
///     1  [directions, hidden, gates * hidden]        the weights of the state
///     2  [batch], int32                              the length of each sequence
///     3  [directions, batch, hidden]                 the first states
///     4  for an LSTM its first cells, likewise; for a GRU [directions, hidden], the bias of the recalled state
///
/// The results are every step's state as [steps, batch, directions, hidden], the last states and, for an LSTM, the last
/// cells. Past a sequence's end they are zeros, and so are the last ones of an empty sequence.
struct RecurrenceAttributes {
  /// An LSTM's gates are the input, the output, the forgetting and the candidate. A GRU's are the update, the reset and
  /// the candidate, and it resets the state's product.
  bool is_lstm = true;
  /// Whether the first direction runs backwards, as a second always does.
  bool is_reversed = false;

  std::int64_t gate_count() const { return is_lstm ? 4 : 3; }
  auto fields() const { return std::tie(is_lstm, is_reversed); }
};

}  // namespace tenslet::detail
