#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/dtype.h"

// Ops that map each line along one axis to a line of the same length: cumulative sums and products (prefix scans),
// softmax and log-softmax. The input may have any strides and dtype.
//
// scan.cpp cuts it into panels of lines, stages each as contiguous rows if need be, and shares them among threads. A
// Scanner (scanners.cpp) does one panel, in which the lines are either the rows or the columns, so that vectors run
// along whichever axis is contiguous.

namespace tenslet::detail {

enum class Scan : std::uint8_t { cumulative_sum, cumulative_prod, softmax, log_softmax };

/// Contiguous rows of a scanner's lane dtype, in and out. The two do not overlap.
struct ScanPanel {
  const std::byte* input;
  std::int64_t input_stride;
  std::byte* output;
  std::int64_t output_stride;
  std::int64_t rows;
  std::int64_t columns;
  /// `scan_state_bytes` for each line, which carry its running total from one piece of the line to the next.
  std::byte* state;
  /// This is the first piece of its lines.
  bool starts;
};

inline constexpr std::int64_t scan_state_bytes = 32;

struct Scanner {
  DType lane;
  /// Each row is a line, or each column is.
  void (*rows)(const ScanPanel& panel);
  void (*columns)(const ScanPanel& panel);
  /// A line may be given in pieces, in order.
  bool takes_pieces;
};

/// The scanner for the SIMD target in use, given the dtype of the result.
Scanner find_scanner(Scan scan, DType dtype);

}  // namespace tenslet::detail
