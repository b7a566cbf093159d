// Feeds a row kernel from operands of any layout: those that are not contiguous rows of its dtypes are staged through
// tiles in the cache.

#include <algorithm>
#include <array>

#include "base/integer_math.h"
#include "cpu/copy/plane.h"
#include "cpu/elementwise/rows.h"
#include "layout/loop.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The least that is worth handing to another thread, in bytes of the widest operand.
constexpr std::int64_t cheap_grain_bytes = 65536;
constexpr std::int64_t costly_grain_bytes = 16384;
/// A shorter row does not pay for a call, so it is merged with the next axis.
constexpr std::int64_t shortest_run = 64;
/// Up to this size, contiguous operands and scalars skip the planner.
constexpr std::int64_t small_size = 256;

/// The output first, and then the inputs.
struct Operands {
  std::size_t count = 0;
  std::array<const RawTensor*, max_operands> tensor{};
  std::array<DType, max_operands> lane{};
};

bool try_small(const RowKernel& kernel, double parameter, const Operands& operands, std::int64_t size) {
  alignas(64) std::byte repeated[max_operands - 1][small_size * largest_itemsize];
  std::array<const void*, max_operands> rows{};
  for (std::size_t index = 0; index < operands.count; ++index) {
    const RawTensor& tensor = *operands.tensor[index];
    if (index > 0 && tensor.shape.empty()) {
      rows[index] = repeated[index - 1];
      copy_plane({repeated[index - 1], operands.lane[index], 0}, {element_at(tensor, 0), tensor.dtype, 0, 0}, 1, size);
    } else if (tensor.dtype == operands.lane[index] && tensor.size() == size &&
               is_row_major(tensor.shape, tensor.strides)) {
      rows[index] = tensor.data;
    } else {
      return false;
    }
  }
  kernel.function(operands.tensor[0]->data, &rows[1], size, parameter);
  return true;
}

class TiledMap {
 public:
  TiledMap(const RowKernel& kernel, double parameter, const Operands& operands)
      : kernel_(kernel), parameter_(parameter), operands_(operands) {
    Loop loop = broadcast_loop(operands.tensor[0]->shape, {operands.tensor.data(), operands.count});
    run_forward(loop);
    sort_and_merge(loop.axes);
    for (std::size_t index = 0; index < operands.count; ++index) {
      origin_[index] = element_at(*operands.tensor[index], loop.offset[index]);
      element_bytes_ =
          std::max({element_bytes_, itemsize(operands.lane[index]), itemsize(operands.tensor[index]->dtype)});
    }
    tiling_ = plan_tiles(loop.axes, operands.count, element_bytes_);
    for (std::int64_t run = tiling_.box[0].extent; run < shortest_run && run_axes_ < tiling_.box.size(); ++run_axes_) {
      run *= tiling_.box[run_axes_].extent;
    }
    for (std::size_t index = 0; index < operands.count; ++index) staged_[index] = !is_direct(index);
  }

  void run(const KernelContext& context) const {
    const std::int64_t tile_bytes = round_up(point_count(tiling_.box) * element_bytes_, 64);
    const std::int64_t grain = divide_up(kernel_.is_costly ? costly_grain_bytes : cheap_grain_bytes, tile_bytes);
    const std::int64_t staged_count = std::ranges::count(staged_, true);
    context.parallel_for(point_count(tiling_.grid), grain, [&](std::int64_t begin, std::int64_t end) {
      const Scratch scratch = context.scratch(staged_count * tile_bytes);
      Stages stages{};
      std::byte* next = scratch.data();
      for (std::size_t index = 0; index < operands_.count; ++index) {
        if (staged_[index]) stages[index].buffer = std::exchange(next, next + tile_bytes);
      }
      LoopAxes tile = tiling_.box;
      for (Odometer position(tiling_.grid, begin); begin < end; ++begin, position.advance()) {
        tiling_.clip(position, tile);
        run_tile(position, tile, stages);
      }
    });
  }

 private:
  /// A staged operand's buffer, and which whole tile it holds: a broadcast operand's seldom changes.
  struct Stage {
    std::byte* buffer = nullptr;
    const std::byte* source = nullptr;
  };
  using Stages = std::array<Stage, max_operands>;

  /// Whether the kernel can use an operand in place: it has the right dtype, and is contiguous over a run.
  bool is_direct(std::size_t index) const {
    std::int64_t expected = 1;
    for (std::size_t axis = 0; axis < run_axes_; ++axis) {
      const LoopAxis& box = tiling_.box[axis];
      if (box.stride[index] != expected || (axis + 1 < run_axes_ && box.extent != tiling_.extents[axis])) return false;
      expected *= box.extent;
    }
    return operands_.tensor[index]->dtype == operands_.lane[index];
  }

  /// Copies an input's tile into its dense buffer, or the output's from it.
  void transfer(std::size_t index, std::byte* memory, std::byte* buffer, const LoopAxes& tile) const {
    LoopAxes box;
    std::int64_t dense = 1;
    for (const LoopAxis& axis : tile) {
      box.push_back(
          {axis.extent, index == 0 ? PerOperand{axis.stride[0], dense} : PerOperand{dense, axis.stride[index]}});
      dense *= axis.extent;
    }
    const DType dtype = operands_.tensor[index]->dtype;
    const DType lane = operands_.lane[index];
    return index == 0 ? copy_box(memory, dtype, buffer, lane, box) : copy_box(buffer, lane, memory, dtype, box);
  }

  void run_tile(const Odometer& position, const LoopAxes& tile, Stages& stages) const {
    // A tile that is cut short on its last axis alone is the start of a whole one.
    const bool is_prefix = std::ranges::equal(tile.begin(), tile.end() - 1, tiling_.box.begin(), tiling_.box.end() - 1,
                                              {}, &LoopAxis::extent, &LoopAxis::extent);
    std::array<std::byte*, max_operands> memory{};
    for (std::size_t index = 0; index < operands_.count; ++index) {
      memory[index] = origin_[index] + position.offset(index) * itemsize(operands_.tensor[index]->dtype);
      Stage& stage = stages[index];
      if (index == 0 || !staged_[index] || (is_prefix && stage.source == memory[index])) continue;
      transfer(index, memory[index], stage.buffer, tile);
      stage.source = is_prefix && tile.back().extent == tiling_.box.back().extent ? memory[index] : nullptr;
    }

    std::int64_t run = 1;
    for (std::size_t axis = 0; axis < run_axes_; ++axis) run *= tile[axis].extent;
    Odometer outer({tile.begin() + run_axes_, tile.end()});
    std::int64_t done = 0;
    do {
      std::array<void*, max_operands> rows{};
      for (std::size_t index = 0; index < operands_.count; ++index) {
        const std::int64_t size = itemsize(operands_.lane[index]);
        rows[index] = staged_[index] ? stages[index].buffer + done * size : memory[index] + outer.offset(index) * size;
      }
      kernel_.function(rows[0], &rows[1], run, parameter_);
      done += run;
    } while (outer.advance());
    if (staged_[0]) transfer(0, memory[0], stages[0].buffer, tile);
  }

  const RowKernel& kernel_;
  double parameter_;
  const Operands& operands_;
  std::array<std::byte*, max_operands> origin_{};
  std::array<bool, max_operands> staged_{};
  std::int64_t element_bytes_ = 1;
  Tiling tiling_;
  /// How many of the tile's axes one call of the kernel covers.
  std::size_t run_axes_ = 1;
};

}  // namespace

void map_rows(const RowKernel& kernel, double parameter, const RawTensor& output,
              std::span<const RawTensor* const> inputs, const KernelContext& context) {
  Operands operands{inputs.size() + 1, {&output}, {kernel.output_lane}};
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    operands.tensor[index + 1] = inputs[index];
    operands.lane[index + 1] = kernel.input_lane(index);
  }
  const std::int64_t size = output.size();
  if (size > small_size || !try_small(kernel, parameter, operands, size))
    TiledMap(kernel, parameter, operands).run(context);
}

}  // namespace tenslet::detail
