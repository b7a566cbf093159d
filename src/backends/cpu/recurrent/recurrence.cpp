// Sequences and directions do not depend on each other, so a thread takes a few through all their steps, and threads
// meet only at the end.

#include <algorithm>

#include "backends/cpu/products/matmul/matmul_microkernels.h"
#include "backends/cpu/recurrent/cells.h"
#include "backends/cpu/recurrent/operands.h"

namespace tenslet::detail {
namespace {

constexpr std::int64_t float_bytes = sizeof(float);

/// Below this many multiplications, a task is done before another thread has woken.
constexpr std::int64_t least_task_work = 1 << 16;

std::int64_t parts_of(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

class Recurrence {
 public:
  explicit Recurrence(const KernelCall& call)
      : operands_(call),
        context_(call.context()),
        gemm_(find_gemm_kernels(DType::float32)),
        cell_step_(find_cell_step(operands_.attributes.is_lstm)),
        panels_(parts_of(operands_.width, gemm_.panel_width)),
        panel_size_(operands_.hidden * gemm_.panel_width),
        packed_(operands_.directions * panels_ * panel_size_ * float_bytes) {}

  void run() const {
    for (std::int64_t direction = 0; direction < operands_.directions; ++direction) pack(direction);
    const std::int64_t rows = std::min(gemm_.panel_height, operands_.batch);
    const std::int64_t blocks = parts_of(operands_.batch, rows);
    const std::int64_t work = std::max<std::int64_t>(operands_.steps * operands_.hidden * operands_.width, 1);
    context_.parallel_for(blocks * operands_.directions, parts_of(least_task_work, work), [&](auto begin, auto end) {
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t first = task % blocks * rows;
        run_block(task / blocks, first, std::min(rows, operands_.batch - first));
      }
    });
  }

 private:
  float* packed(std::int64_t direction) const {
    return reinterpret_cast<float*>(packed_.data()) + direction * panels_ * panel_size_;
  }

  void pack(std::int64_t direction) const {
    float* to = packed(direction);
    for (std::int64_t column = 0; column < operands_.width; column += gemm_.panel_width) {
      const std::int64_t count = std::min(gemm_.panel_width, operands_.width - column);
      for (std::int64_t row = 0; row < operands_.hidden; ++row) {
        to = std::copy_n(operands_.weights(direction) + row * operands_.width + column, count, to);
        to = std::fill_n(to, gemm_.panel_width - count, 0.0F);
      }
    }
  }

  /// Lays out what the state's product is added to, as a CellStep takes it.
  void start_sums(float* sums, const float* products, std::int64_t direction) const {
    const std::int64_t hidden = operands_.hidden;
    if (operands_.attributes.is_lstm) {
      std::copy_n(products, 4 * hidden, sums);
      return;
    }
    std::copy_n(products, 2 * hidden, sums);
    std::copy_n(operands_.recalled_bias(direction), hidden, sums + 2 * hidden);
    std::copy_n(products + 2 * hidden, hidden, sums + 3 * hidden);
  }

  void run_block(std::int64_t direction, std::int64_t first, std::int64_t rows) const {
    const std::int64_t hidden = operands_.hidden;
    const std::size_t state_count = operands_.attributes.is_lstm ? 2 : 1;
    // A sequence has its state, its cell, and then its sums.
    const std::int64_t padded = parts_of(hidden, cell_overrun) * cell_overrun;
    const std::int64_t stride = 6 * padded + cell_overrun;
    const Scratch scratch = context_.scratch(rows * stride * float_bytes);
    auto* const memory = reinterpret_cast<float*>(scratch.data());
    const auto part = [&](std::int64_t row, std::size_t which) {
      return memory + row * stride + static_cast<std::int64_t>(which) * padded;
    };
    std::fill_n(memory, rows * stride, 0.0F);
    std::int64_t longest = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      longest = std::max(longest, operands_.length(first + row));
      for (std::size_t which = 0; which < state_count && operands_.length(first + row) > 0; ++which)
        std::copy_n(operands_.first(which, first + row, direction), hidden, part(row, which));
    }

    const GemmBlock recall{.a = scratch.data(),
                           .a_stride = stride,
                           .b = reinterpret_cast<const std::byte*>(packed(direction)),
                           .b_stride = gemm_.panel_width,
                           .b_panel_stride = panel_size_,
                           .c = reinterpret_cast<std::byte*>(part(0, 2)),
                           .c_stride = stride,
                           .m = rows,
                           .n = operands_.width,
                           .k = hidden,
                           .accumulate = true};
    for (std::int64_t count = 0; count < operands_.steps; ++count) {
      const std::int64_t step = operands_.step_at(direction, count);
      if (step < longest) {
        for (std::int64_t row = 0; row < rows; ++row)
          start_sums(part(row, 2), operands_.products(step, first + row, direction), direction);
        gemm_.multiply(recall);
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        float* const result = operands_.state(step, first + row, direction);
        if (step < operands_.length(first + row)) {
          cell_step_(part(row, 2), hidden, part(row, 0), part(row, 1));
          std::copy_n(part(row, 0), hidden, result);
        } else {
          std::fill_n(result, hidden, 0.0F);
        }
      }
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::size_t which = 0; which < state_count; ++which)
        std::copy_n(part(row, which), hidden, operands_.last(which, first + row, direction));
    }
  }

  RecurrenceOperands operands_;
  const KernelContext& context_;
  GemmKernels gemm_;
  CellStep cell_step_;
  std::int64_t panels_;
  std::int64_t panel_size_;
  Scratch packed_;
};

}  // namespace

void list_simd_recurrence(KernelList& list) {
  list.push_back({"recurrence", DType::float32, [](const KernelCall& call) { Recurrence(call).run(); }});
}

}  // namespace tenslet::detail
