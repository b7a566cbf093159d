#pragma once

#include <cstdint>

namespace tenslet::detail {

/// A cell works on whole vectors, so it reads and writes up to this many floats past the end of each array.
inline constexpr std::int64_t cell_overrun = 16;

/// One step of one sequence, from `sums`, which has 4 runs of `hidden` floats. For an LSTM those are its gates. For a
/// GRU they are the update, the reset, the recalled state and the input's share of the candidate, and `cell` is unused.
using CellStep = void (*)(const float* sums, std::int64_t hidden, float* state, float* cell);

/// The code for the target in use.
CellStep find_cell_step(bool is_lstm);

}  // namespace tenslet::detail
