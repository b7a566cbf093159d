#include "backends/cpu/copy/copy.h"

#include <algorithm>
#include <array>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "layout/loop.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The fewest bytes that are worth handing to another thread.
constexpr std::int64_t grain_bytes = 65536;

void copy_kernel(const KernelCall& call) { copy_tensor(call.output(), call.input(), call.context()); }

}  // namespace

void copy_tensor(const RawTensor& to, const RawTensor& from, const KernelContext& context) {
  const std::int64_t size = to.size();
  if (size == 0) return;
  Loop loop = broadcast_loop(to.shape, std::array{&to, &from});
  run_forward(loop);
  sort_and_merge(loop.axes);
  if (loop.axes.empty()) loop.axes.emplace_back();

  const auto copy_at = [&](std::int64_t to_offset, std::int64_t from_offset, const LoopAxes& box) {
    copy_box(element_at(to, loop.offset[0] + to_offset), to.dtype, element_at(from, loop.offset[1] + from_offset),
             from.dtype, box);
  };
  const std::int64_t element_bytes = std::max(itemsize(to.dtype), itemsize(from.dtype));
  if (size * element_bytes <= grain_bytes / 4) return copy_at(0, 0, loop.axes);

  const Tiling tiling = plan_tiles(loop.axes, 2, element_bytes);
  const std::int64_t grain = divide_up(grain_bytes, point_count(tiling.box) * element_bytes);
  context.parallel_for(point_count(tiling.grid), grain, [&](std::int64_t begin, std::int64_t end) {
    LoopAxes tile = tiling.box;
    for (Odometer position(tiling.grid, begin); begin < end; ++begin, position.advance()) {
      tiling.clip(position, tile);
      copy_at(position.offset(0), position.offset(1), tile);
    }
  });
}

void fill_tensor(const RawTensor& to, const Scalar& value, const KernelContext& context) {
  alignas(8) std::byte element[largest_itemsize];
  value.store(to.dtype, element);
  copy_tensor(to, {{to.dtype}, element}, context);
}

RowMajor::RowMajor(const RawTensor& tensor, DType dtype, const KernelContext& context, bool load)
    : original_(tensor),
      is_copy_(tensor.dtype != dtype || !is_row_major(tensor.shape, tensor.strides)),
      memory_(context.scratch(is_copy_ ? tensor.size() * itemsize(dtype) : 0)),
      raw_{{dtype, tensor.shape, row_major_strides(tensor.shape)}, is_copy_ ? memory_.data() : tensor.data} {
  if (is_copy_ && load) copy_tensor(raw_, tensor, context);
}

void RowMajor::store(const KernelContext& context) const {
  if (is_copy_) copy_tensor(original_, raw_, context);
}

void list_simd_copy(KernelList& list) { add_kernels(list, "copy", all_dtypes, copy_kernel); }

}  // namespace tenslet::detail
