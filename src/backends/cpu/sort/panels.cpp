#include "backends/cpu/sort/panels.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "base/integer_math.h"
#include "layout/loop.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// A panel of short lines stays in the level-1 cache, where a network passes over it many times.
constexpr std::int64_t panel_elements = 2048;
/// Longer lines are sorted faster one at a time, in registers, than side by side.
constexpr std::int64_t longest_column = 48;
/// Fewer columns do not fill the widest vector.
constexpr std::int64_t fewest_columns = 16;
/// Lines that are interleaved in memory are staged at least this many at a time, to use whole cache lines and to
/// transpose whole vectors.
constexpr std::int64_t interleaved_lines = 16;

/// One operand's part of a panel, as a dense matrix: the operand's own memory if it is that already.
class Stage {
 public:
  /// The box is the axes across the lines, from the innermost outward.
  Stage(const RawTensor& tensor, std::size_t operand, std::int64_t offset, const LoopAxes& box, std::size_t axis,
        bool as_columns, bool load, const KernelContext& context)
      : part_(part_of(tensor, operand, offset, box, axis, as_columns)), dense_(part_, tensor.dtype, context, load) {}

  std::byte* data() const { return static_cast<std::byte*>(dense_.raw().data); }
  void store(const KernelContext& context) const { dense_.store(context); }

 private:
  static RawTensor part_of(const RawTensor& tensor, std::size_t operand, std::int64_t offset, const LoopAxes& box,
                           std::size_t axis, bool as_columns) {
    RawTensor part{{tensor.dtype}, element_at(tensor, offset)};
    const auto append = [&](std::int64_t extent, std::int64_t stride) {
      part.shape.push_back(extent);
      part.strides.push_back(stride);
    };
    if (as_columns) append(tensor.shape[axis], tensor.strides[axis]);
    for (std::size_t index = box.size(); index-- > 0;) append(box[index].extent, box[index].stride[operand]);
    if (!as_columns) append(tensor.shape[axis], tensor.strides[axis]);
    return part;
  }

  RawTensor part_;
  RowMajor dense_;
};

}  // namespace

void for_each_panel(const KernelCall& call, std::int64_t signed_axis, FunctionRef<void(const Panel&)> body) {
  const RawTensor& input = call.input();
  const RawTensor& output = call.output();
  const KernelContext& context = call.context();
  const std::size_t axis = normalize_axis("sort", signed_axis, input.shape.size());
  const std::int64_t length = input.shape[axis];

  LoopAxes grid;
  for (std::size_t other = input.shape.size(); other-- > 0;) {
    if (other != axis && input.shape[other] > 1)
      grid.push_back({input.shape[other], {input.strides[other], output.strides[other]}});
  }
  sort_and_merge(grid);
  if (grid.empty()) grid.emplace_back();

  // A panel spans as many of the other axes as fit whole, and then a block of the next.
  const bool is_interleaved = std::abs(grid[0].stride[0]) < std::abs(input.strides[axis]) && grid[0].extent > 1;
  std::int64_t room = std::max(panel_elements / length, is_interleaved ? interleaved_lines : 1);
  if (length <= longest_column) room = round_up(room, fewest_columns);
  LoopAxes whole_box;
  for (; grid.size() > 1 && grid[0].extent <= room; grid.erase(grid.begin())) {
    whole_box.push_back(grid[0]);
    room /= grid[0].extent;
  }
  const LoopAxis cut = grid[0];
  const std::int64_t block = std::min(room, cut.extent);
  whole_box.push_back({block, cut.stride});
  grid[0] = blocked(cut, block);

  const std::int64_t panels = point_count(grid);
  context.parallel_for(panels, task_grain(panels, point_count(whole_box) * length, context),
                       [&](std::int64_t begin, std::int64_t end) {
                         LoopAxes box = whole_box;
                         for (Odometer position(grid, begin); begin < end; ++begin, position.advance()) {
                           box.back().extent = std::min(block, cut.extent - position.index(0) * block);
                           const std::int64_t count = point_count(box);
                           const bool as_columns = length <= longest_column && count >= fewest_columns;
                           const Stage from(input, 0, position.offset(0), box, axis, as_columns, true, context);
                           const Stage to(output, 1, position.offset(1), box, axis, as_columns, false, context);
                           body({from.data(), to.data(), {count, length, as_columns}});
                           to.store(context);
                         }
                       });
}

}  // namespace tenslet::detail
