#pragma once

#include <cstdint>

#include "base/integer_math.h"
#include "tenslet/kernel_call.h"

// The blocks of lines that are sorted at a time, and how threads share them. A `parallel_for` inside another runs
// inline, so every level offers its work, and the outermost that has enough takes the threads.

namespace tenslet::detail {

/// A dense matrix whose rows are lines, or whose columns are.
struct Lines {
  std::int64_t count;
  std::int64_t length;
  bool are_columns = false;

  std::int64_t size() const { return count * length; }
  /// Where a line starts, and how far apart its elements lie.
  std::int64_t start(std::int64_t line) const { return are_columns ? line : line * length; }
  std::int64_t step() const { return are_columns ? count : 1; }
};

/// The fewest elements that are worth handing to another thread: for sorting them, and for one linear pass.
inline constexpr std::int64_t sort_grain = 4096;
inline constexpr std::int64_t pass_grain = 32768;

/// A line of this length is worth sharing between threads.
inline constexpr std::int64_t long_line = 32768;

/// The grain for `count` tasks of `size` elements each. Large tasks that are too few to keep the threads evenly busy
/// run one after another, each parallel inside.
inline std::int64_t task_grain(std::int64_t count, std::int64_t size, const KernelContext& context) {
  const std::int64_t threads = context.thread_count();
  const bool is_uneven = count < 4 * threads && count % threads != 0;
  return size >= long_line && is_uneven ? count : divide_up(sort_grain, size);
}

/// Where one of `parts` nearly equal parts of a line starts.
constexpr std::int64_t part_start(std::int64_t length, std::int64_t parts, std::int64_t part) {
  return part == parts ? length : length / parts * part;
}

/// Calls `body(line)` for each line, on whichever threads are free.
template <class Body>
void for_each_line(const Lines& lines, const KernelContext& context, Body body) {
  context.parallel_for(lines.count, task_grain(lines.count, lines.length, context),
                       [&](std::int64_t line, std::int64_t end) {
                         for (; line < end; ++line) body(line);
                       });
}

/// Working memory for `count` values.
template <class T>
class Buffer {
 public:
  Buffer(std::int64_t count, const KernelContext& context)
      : memory_(context.scratch(count * std::int64_t{sizeof(T)})) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }

 private:
  Scratch memory_;
};

}  // namespace tenslet::detail
