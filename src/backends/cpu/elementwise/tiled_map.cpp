#include "backends/cpu/elementwise/tiled_map.h"

#include <algorithm>
#include <array>

#include "backends/cpu/copy/plane.h"
#include "base/integer_math.h"

namespace tenslet::detail {

TiledMap::TiledMap(std::span<const MapOperand> operands, std::int64_t shortest_row) : operands_(operands) {
  std::array<const RawTensor*, max_operands> planned{};
  std::size_t slot_count = 0;
  std::int64_t element_bytes = 1;
  for (const MapOperand& operand : operands) {
    planned[operand.slot] = operand.tensor;
    slot_count = std::max(slot_count, operand.slot + 1);
    element_bytes = std::max({element_bytes, itemsize(operand.lane), itemsize(operand.tensor->dtype)});
  }
  Loop loop = broadcast_loop(operands[0].tensor->shape, {planned.data(), slot_count});
  run_forward(loop);
  sort_and_merge(loop.axes);
  offset_ = loop.offset;
  tiling_ = plan_tiles(loop.axes, slot_count, element_bytes);
  tile_bytes_ = round_up(point_count(tiling_.box) * element_bytes, 64);
  for (std::int64_t row = tiling_.box[0].extent; row < shortest_row && row_axes_ < tiling_.box.size(); ++row_axes_) {
    row *= tiling_.box[row_axes_].extent;
  }
}

void TiledMap::run(std::int64_t begin, std::int64_t end, const KernelContext& context, RowBody body) const {
  const auto is_staged = [this](const MapOperand& operand) { return !is_direct(operand); };
  const Scratch scratch = context.scratch(std::ranges::count_if(operands_, is_staged) * tile_bytes_);
  SmallVector<Cursor, usual_operands> cursors;
  SmallVector<void*, usual_operands> rows;
  std::byte* next = scratch.data();
  for (const MapOperand& operand : operands_) {
    cursors.push_back({.buffer = is_staged(operand) ? std::exchange(next, next + tile_bytes_) : nullptr});
    rows.push_back(nullptr);
  }
  LoopAxes tile = tiling_.box;
  for (Odometer position(tiling_.grid, begin); begin < end; ++begin, position.advance()) {
    tiling_.clip(position, tile);
    run_tile(position, tile, cursors, rows.data(), body);
  }
}

/// Whether an operand can be used in place: it has the right dtype, and is contiguous over a row.
bool TiledMap::is_direct(const MapOperand& operand) const {
  std::int64_t expected = 1;
  for (std::size_t axis = 0; axis < row_axes_; ++axis) {
    const LoopAxis& box = tiling_.box[axis];
    if (box.stride[operand.slot] != expected || (axis + 1 < row_axes_ && box.extent != tiling_.extents[axis]))
      return false;
    expected *= box.extent;
  }
  return operand.tensor->dtype == operand.lane;
}

/// Copies an input's tile into its dense buffer, or the output's from it.
void TiledMap::transfer(std::size_t index, const Cursor& cursor, const LoopAxes& tile) const {
  const auto& [tensor, lane, slot] = operands_[index];
  LoopAxes box;
  std::int64_t dense = 1;
  for (const LoopAxis& axis : tile) {
    box.push_back({axis.extent, index == 0 ? PerOperand{axis.stride[0], dense} : PerOperand{dense, axis.stride[slot]}});
    dense *= axis.extent;
  }
  return index == 0 ? copy_box(cursor.tile, tensor->dtype, cursor.buffer, lane, box)
                    : copy_box(cursor.buffer, lane, cursor.tile, tensor->dtype, box);
}

void TiledMap::run_tile(const Odometer& position, const LoopAxes& tile, std::span<Cursor> cursors, void** rows,
                        RowBody body) const {
  // A tile that is cut short on its last axis alone is the start of a whole one.
  const bool is_prefix = std::ranges::equal(tile.begin(), tile.end() - 1, tiling_.box.begin(), tiling_.box.end() - 1,
                                            {}, &LoopAxis::extent, &LoopAxis::extent);
  for (std::size_t index = 0; index < cursors.size(); ++index) {
    const MapOperand& operand = operands_[index];
    Cursor& cursor = cursors[index];
    cursor.tile = element_at(*operand.tensor, offset_[operand.slot] + position.offset(operand.slot));
    if (index == 0 || cursor.buffer == nullptr || (is_prefix && cursor.source == cursor.tile)) continue;
    transfer(index, cursor, tile);
    cursor.source = is_prefix && tile.back().extent == tiling_.box.back().extent ? cursor.tile : nullptr;
  }

  std::int64_t length = 1;
  for (std::size_t axis = 0; axis < row_axes_; ++axis) length *= tile[axis].extent;
  Odometer outer({tile.begin() + row_axes_, tile.end()});
  std::int64_t done = 0;
  do {
    for (std::size_t index = 0; index < cursors.size(); ++index) {
      const Cursor& cursor = cursors[index];
      const std::int64_t size = itemsize(operands_[index].lane);
      rows[index] = cursor.buffer != nullptr ? cursor.buffer + done * size
                                             : cursor.tile + outer.offset(operands_[index].slot) * size;
    }
    body(rows, length);
    done += length;
  } while (outer.advance());
  if (cursors[0].buffer != nullptr) transfer(0, cursors[0], tile);
}

}  // namespace tenslet::detail
