// Feeds one row kernel from operands of any layout.

#include <algorithm>
#include <array>
#include <functional>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/elementwise/tiled_map.h"
#include "base/integer_math.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The least that is worth handing to another thread, in bytes of the widest operand.
constexpr std::int64_t cheap_grain_bytes = 65536;
constexpr std::int64_t costly_grain_bytes = 16384;
/// A shorter row does not pay for a call, so it is merged with the next axis.
constexpr std::int64_t shortest_row = 64;
/// Up to this size, contiguous operands and broadcast scalars, such as the gradient of a sum, skip the planner.
constexpr std::int64_t small_size = 256;

bool try_small(const RowKernel& kernel, double parameter, std::span<const MapOperand> operands, std::int64_t size) {
  alignas(64) std::byte repeated[max_operands - 1][small_size * largest_itemsize];
  std::array<const void*, max_operands> rows{};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const RawTensor& tensor = *operands[index].tensor;
    const DType lane = operands[index].lane;
    if (index > 0 && size > 0 && std::ranges::all_of(tensor.strides, std::logical_not())) {
      rows[index] = repeated[index - 1];
      copy_plane({repeated[index - 1], lane, 0}, {element_at(tensor, 0), tensor.dtype, 0, 0}, 1, size);
    } else if (tensor.dtype == lane && tensor.size() == size && is_row_major(tensor.shape, tensor.strides)) {
      rows[index] = tensor.data;
    } else {
      return false;
    }
  }
  kernel.function(operands[0].tensor->data, &rows[1], size, parameter);
  return true;
}

}  // namespace

void map_rows(const RowKernel& kernel, double parameter, const RawTensor& output,
              std::span<const RawTensor* const> inputs, const KernelContext& context) {
  std::array<MapOperand, max_operands> all{{{&output, kernel.output_lane, 0}}};
  for (std::size_t index = 0; index < inputs.size(); ++index)
    all[index + 1] = {inputs[index], kernel.input_lane(index), index + 1};
  const std::span operands(all.data(), inputs.size() + 1);
  const std::int64_t size = output.size();
  if (size <= small_size && try_small(kernel, parameter, operands, size)) return;

  const TiledMap map(operands, shortest_row);
  const std::int64_t grain = divide_up(kernel.is_costly ? costly_grain_bytes : cheap_grain_bytes, map.tile_bytes());
  context.parallel_for(map.tile_count(), grain, [&](std::int64_t begin, std::int64_t end) {
    map.run(begin, end, context,
            [&](void* const* rows, std::int64_t count) { kernel.function(rows[0], rows + 1, count, parameter); });
  });
}

}  // namespace tenslet::detail
