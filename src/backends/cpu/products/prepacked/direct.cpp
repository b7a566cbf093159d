// The prepacked matrix product, and direct convolution as an indirect GEMM: patches are read in place, through an
// indirection buffer.

#include <algorithm>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/products/prepacked/methods.h"
#include "backends/cpu/products/prepacked/panels.h"
#include "backends/cpu/products/prepacked/patch_table.h"
#include "layout/loop.h"

namespace tenslet::detail {
namespace {

/// A weight of this size stays in the level-2 cache, so it needs no prefetching and is cheap to read many times.
constexpr std::int64_t resident_bytes = 256 << 10;
/// The size of a block of input rows, which stays in the level-2 cache while it is multiplied by every panel.
constexpr std::int64_t block_bytes = 384 << 10;
/// A whole number of tiles of every height.
constexpr std::int64_t row_multiple = 24;

/// The rows in a block. Threads share the larger operand, so that each reads only its own part of it.
std::int64_t block_rows(const PatchTable& patches, std::int64_t row_bytes, const WeightPanels& panels,
                        std::int64_t threads) {
  const std::int64_t rows = patches.pixels();
  if (rows <= row_multiple) return rows;
  const std::int64_t most = panels.bytes() <= resident_bytes
                                ? 6 * row_multiple
                                : std::clamp(block_bytes / row_bytes, 2 * row_multiple, 9 * row_multiple);
  std::int64_t blocks = divide_up(rows, most);
  if (rows * row_bytes > panels.bytes() || panels.count() < 2 * threads) blocks = round_up(blocks, threads);
  const std::int64_t height = divide_up(rows, blocks);
  return blocks >= 16 * threads ? round_up(height, row_multiple) : std::max(height, row_multiple / 2);
}

/// `row_bytes` is about how much of the input each further row of the result reads.
void multiply_patches(const PatchTable& patches, std::int64_t row_bytes, const RawTensor& packed, std::int64_t columns,
                      const PackedOperands& operands, const KernelContext& context) {
  const WeightPanels panels(packed, columns / packed.shape[0]);
  const std::int64_t height = block_rows(patches, std::max<std::int64_t>(row_bytes, 1), panels, context.thread_count());
  const std::int64_t tasks = divide_up(patches.pixels(), height) * panels.count();
  // A block of fewer than 8 rows takes about as long as one of 8, since reading the weight dominates.
  const std::int64_t work =
      std::max<std::int64_t>(height, 8) * panels.width() * std::max<std::int64_t>(packed.shape[2], 1);
  const bool fetches = panels.bytes() > resident_bytes || patches.pixels() == height;

  context.parallel_for(tasks, divide_up(panel_grain, work), [&](std::int64_t begin, std::int64_t end) {
    const Scratch memory = context.scratch(patches.bytes(height) + panels.scratch_bytes());
    std::int64_t row = begin == 0 ? 0 : begin / panels.count() * height;
    std::int64_t index = begin == 0 ? 0 : begin % panels.count();
    SegmentedRows left{};
    for (std::int64_t task = begin; task < end; ++task) {
      if (task == begin || index == 0)
        left = patches.list(row, std::min(height, patches.pixels() - row), memory.data());
      const WeightPanels::Panel panel = panels[index];
      const Destination to =
          operands.at(row * columns + panel.first_column, columns, panel.first_column, panel.columns);
      if (++index == panels.count()) {
        index = 0;
        row += height;
      }
      left.offset = panel.group * left.length;
      const bool has_next = fetches && row < patches.pixels();
      panels.multiply(left, {panel.first_strip, 0}, to, {has_next ? panels[index].first_strip : -1, 0},
                      memory.data() + patches.bytes(height));
      left.is_cold = false;
    }
  });
}

/// Describes a matrix's rows as the pixels of a 1 by 1 convolution, merging its leading axes where it can. Returns
/// false if more than four remain, or if a row is not contiguous.
bool find_rows(const TensorSpec& matrix, PatchTable::Axes& axes) {
  if (matrix.shape.back() > 1 && matrix.strides.back() != 1) return false;
  axes = {};
  std::size_t slot = axes.size();
  for (std::size_t axis = matrix.shape.size() - 1; axis-- > 0;) {
    const std::int64_t extent = matrix.shape[axis];
    if (extent == 1) continue;
    if (slot == axes.size() || matrix.strides[axis] != axes[slot].input_step * axes[slot].input) {
      if (slot == 0) return false;
      axes[--slot].input_step = matrix.strides[axis];
    }
    axes[slot].output = axes[slot].input *= extent;
  }
  return true;
}

}  // namespace

void packed_matmul(const KernelCall& call) {
  const auto& attributes = call.attributes<PackedMatmulAttributes>();
  const std::int64_t depth = call.input(0).shape.back();
  PatchTable::Axes axes;
  const auto multiply = [&](const RawTensor& matrix) {
    const PatchTable rows(static_cast<const float*>(matrix.data), axes, depth, 1, call.context());
    multiply_patches(rows, depth * 4, call.input(1), attributes.columns, {call, attributes.epilogue}, call.context());
  };
  if (find_rows(call.input(0), axes)) return multiply(call.input(0));
  const RowMajor copy(call.input(0), DType::float32, call.context());
  axes = {};
  axes.back().output = axes.back().input = call.output().size() / attributes.columns;
  axes.back().input_step = depth;
  multiply(copy.raw());
}

void direct_conv(const KernelCall& call, const RawTensor& packed) {
  const auto& [convolution, weight, method, epilogue] = call.attributes<PackedConvAttributes>();
  const Shape& result = call.output().shape;
  const std::int64_t channels = weight[1];

  // With few channels, one pointer for each tap would cost too much. So the lines are padded explicitly, and all the
  // taps along the width become one contiguous segment.
  const ChannelsLast::Margins margins{convolution.padding_before.back(), convolution.padding_after.back()};
  const auto is_slim = [&](std::int64_t margin) { return margin >= 0 && margin < weight.back(); };
  const bool joins = channels < strip_width && weight.back() > 1 && convolution.groups == 1 &&
                     convolution.dilation.back() == 1 && is_slim(margins.before) && is_slim(margins.after);
  const ChannelsLast images(call.input(0), call.context(), joins, joins ? margins : ChannelsLast::Margins{});

  const RawTensor& input = images.raw();
  const auto [deep, down, across] = convolution_windows(convolution, input, weight, result);
  PatchTable::Axes axes{{{input.shape[0], input.shape[0], input.strides[0]}, deep, down, across}};
  std::int64_t row_bytes = channels * 4;
  for (const SlidingWindow& axis : axes) row_bytes *= std::min(axis.taps, axis.stride);
  if (joins) {
    axes.back().taps = 1;
    axes.back().padding = 0;
  }
  const PatchTable patches(static_cast<const float*>(input.data), axes, joins ? channels * weight.back() : channels,
                           convolution.groups, call.context());
  multiply_patches(patches, row_bytes, packed, result[1], {call, epilogue}, call.context());
}

}  // namespace tenslet::detail
