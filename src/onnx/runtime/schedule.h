#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "onnx/runtime/program.h"

namespace tenslet::detail::onnx {

/// What is known of a slot while a program is built. Blocks are numbered from 1.
struct SlotFacts {
  /// The block that fills it; 0 for a constant.
  std::uint32_t owner = 0;
  /// The step of that block that fills it, counted from 1; 0 for an input.
  std::uint32_t producer = 0;
  /// The last block that was found to need it.
  std::uint32_t needed_by = 0;
};

/// Sorts the steps of the block with that number topologically, keeping the file's order where it is valid, and
/// drops those that its outputs do not need. It fills in what each step reads and releases, and the block's captures
/// and leftovers; the block's subgraphs have theirs already. Throws FormatError, which starts with `origin`, for a
/// cycle.
void schedule(ProgramBlock& block, std::uint32_t number, std::span<SlotFacts> facts, std::string_view origin);

}  // namespace tenslet::detail::onnx
