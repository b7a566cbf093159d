// Ops that assemble their output from copies: concat and pad.

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "base/integer_math.h"
#include "base/tailoring.h"
#include "layout/shape.h"
#include "layout/view_algebra.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// A slab, one task's part of a concatenation, should be large enough to pay for a task and fit the level-2 cache.
constexpr std::int64_t least_slab_bytes = 65536;
constexpr std::int64_t largest_slab_bytes = 262144;
/// If each input fills runs of the output that are shorter than this, one pass for each input would waste the cache.
constexpr std::int64_t long_run_bytes = 2048;

/// The axis along which to cut the output into slabs, if the inputs are interleaved in short runs, as when
/// channels-last images are joined by channel. All the inputs are then copied into one slab while it is in the cache.
std::optional<std::size_t> slab_axis(const KernelCall& call, std::size_t joined) {
  const RawTensor& output = call.output();
  const std::int64_t bytes = output.size() * itemsize(output.dtype);
  const std::int64_t step = std::abs(output.strides[joined]);
  const std::int64_t run = step * output.shape[joined] * itemsize(output.dtype);
  if (bytes <= largest_slab_bytes || run >= long_run_bytes * static_cast<std::int64_t>(call.input_count())) return {};
  std::optional<std::size_t> best;
  for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
    if (output.strides[axis] <= step || bytes / output.shape[axis] > largest_slab_bytes) continue;
    if (!best || output.strides[axis] > output.strides[*best]) best = axis;
  }
  return best;
}

void concat_kernel(const KernelCall& call) {
  const RawTensor& output = call.output();
  const std::size_t axis = normalize_axis("concat", call.attributes<AxisAttributes>().axis, output.shape.size());
  const auto join = [&](const auto& part_of) {
    std::int64_t start = 0;
    for (std::size_t index = 0; index < call.input_count(); ++index) {
      const RawTensor& input = call.input(index);
      if (input.size() == 0) continue;
      copy_tensor(narrowed(part_of(output), axis, start, input.shape[axis]), part_of(input), call.context());
      start += input.shape[axis];
    }
  };
  const std::optional<std::size_t> cut = slab_axis(call, axis);
  if (!cut) return join(std::identity());

  const std::int64_t extent = output.shape[*cut];
  const std::int64_t slab = divide_up(least_slab_bytes, output.size() / extent * itemsize(output.dtype));
  call.context().parallel_for(divide_up(extent, slab), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * slab; first < end * slab; first += slab)
      join([&](const RawTensor& tensor) { return narrowed(tensor, *cut, first, std::min(slab, extent - first)); });
  });
}

RawTensor reversed(RawTensor tensor, std::size_t axis) {
  tensor.data = element_at(tensor, (tensor.shape[axis] - 1) * tensor.strides[axis]);
  tensor.strides[axis] = -tensor.strides[axis];
  return tensor;
}

/// Pads the end of an axis, whose first `extent` positions are filled already.
void extend(const RawTensor& tensor, std::size_t axis, std::int64_t extent, const PadAttributes& attributes,
            const KernelContext& context) {
  const std::int64_t total = tensor.shape[axis];
  if (extent == total) return;
  const RawTensor border = narrowed(tensor, axis, extent, total - extent);
  if (attributes.mode == PadMode::constant) return fill_tensor(border, attributes.value, context);
  if (attributes.mode == PadMode::edge || extent == 1)
    return copy_tensor(border, narrowed(tensor, axis, extent - 1, 1), context);

  std::int64_t filled = extent;
  std::int64_t period = extent;
  if (attributes.mode == PadMode::reflect) {
    const std::int64_t length = std::min(extent - 1, total - extent);
    copy_tensor(narrowed(tensor, axis, extent, length),
                reversed(narrowed(tensor, axis, extent - 1 - length, length), axis), context);
    filled += length;
    period = 2 * (extent - 1);
  }
  // From here on the axis repeats, so each copy can double what is there.
  for (; filled < total; period *= 2) {
    const std::int64_t length = std::min(period, total - filled);
    copy_tensor(narrowed(tensor, axis, filled, length), narrowed(tensor, axis, filled - period, length), context);
    filled += length;
  }
}

void pad_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<PadAttributes>();
  const RawTensor& input = call.input();
  if (input.size() == 0) return fill_tensor(call.output(), attributes.value, call.context());

  RawTensor done = call.output();
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis)
    done = narrowed(done, axis, attributes.before[axis], input.shape[axis]);
  copy_tensor(done, input, call.context());
  // Axis by axis, the finished region grows at its end, and then, seen in reverse, at its start.
  for (std::size_t axis = input.shape.size(); axis-- > 0;) {
    const std::int64_t extent = input.shape[axis];
    RawTensor forward = done;
    forward.shape[axis] += attributes.after[axis];
    extend(forward, axis, extent, attributes, call.context());
    RawTensor backward = reversed(done, axis);
    backward.shape[axis] += attributes.before[axis];
    extend(backward, axis, extent, attributes, call.context());
    done.data = element_at(done, -attributes.before[axis] * done.strides[axis]);
    done.shape[axis] = call.output().shape[axis];
  }
}

}  // namespace

void list_simd_assembly(KernelList& list) {
  add_kernels(list, "concat", all_dtypes, if_kept({"concat"}, concat_kernel));
  add_kernels(list, "pad", all_dtypes, if_kept({"pad"}, pad_kernel));
}

}  // namespace tenslet::detail
