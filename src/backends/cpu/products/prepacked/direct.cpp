// A product, and a convolution as the product of its patches, which are read where they lie.

#include <algorithm>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/products/prepacked/methods.h"
#include "backends/cpu/products/prepacked/panels.h"
#include "backends/cpu/products/prepacked/patch_table.h"
#include "layout/loop.h"

namespace tenslet::detail {
namespace {

/// A weight of this size stays in the level-2 cache, so it needs no fetching and may be passed over often.
constexpr std::int64_t resident_bytes = 256 << 10;
/// The input that all panels pass over, which stays in the level-2 cache meanwhile.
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
  // Fewer rows than a tile holds take about as long, in reading the weight.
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

/// The leading axes of a matrix's rows, merged where they can be. False if there are too many, or a row has gaps.
bool find_rows(const TensorSpec& matrix, PatchTable::Axes& axes) {
  if (matrix.shape.back() > 1 && matrix.strides.back() != 1) return false;
  axes = {};
  std::size_t slot = axes.size();
  for (std::size_t axis = matrix.shape.size() - 1; axis-- > 0;) {
    const std::int64_t extent = matrix.shape[axis];
    if (extent == 1) continue;
    if (slot == axes.size() || matrix.strides[axis] != axes[slot].source_stride * axes[slot].source_extent) {
      if (slot == 0) return false;
      axes[--slot].source_stride = matrix.strides[axis];
    }
    axes[slot].result_extent = axes[slot].source_extent *= extent;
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
  axes.back().result_extent = axes.back().source_extent = call.output().size() / attributes.columns;
  axes.back().source_stride = depth;
  multiply(copy.raw());
}

void direct_conv(const KernelCall& call, const RawTensor& packed) {
  const auto& [convolution, weight, method, epilogue] = call.attributes<PackedConvAttributes>();
  const Shape& result = call.output().shape;
  const std::int64_t channels = weight[1];

  // A pixel of few channels is too short a segment, so the taps along a line become one.
  const ChannelsLast::Margins margins{convolution.padding_before.back(), convolution.padding_after.back()};
  const auto is_slim = [&](std::int64_t margin) { return margin >= 0 && margin < weight.back(); };
  const bool joins = channels < strip_width && weight.back() > 1 && convolution.groups == 1 &&
                     convolution.dilation.back() == 1 && is_slim(margins.before) && is_slim(margins.after);
  const ChannelsLast images(call.input(0), call.context(), joins, joins ? margins : ChannelsLast::Margins{});

  PatchTable::Axes axes = PatchTable::pixels_of(images.raw());
  std::int64_t row_bytes = channels * 4;
  for (std::size_t index = 0; index < convolution.stride.size(); ++index) {
    PatchTable::Axis& axis = axes[axes.size() + index - convolution.stride.size()];
    axis.result_extent = result[index + 2];
    axis.taps = weight[index + 2];
    axis.step = convolution.stride[index];
    axis.dilation = convolution.dilation[index];
    axis.padding = convolution.padding_before[index];
    row_bytes *= std::min(axis.taps, axis.step);
  }
  if (joins) {
    axes.back().taps = 1;
    axes.back().padding = 0;
  }
  const PatchTable patches(static_cast<const float*>(images.raw().data), axes,
                           joins ? channels * weight.back() : channels, convolution.groups, call.context());
  multiply_patches(patches, row_bytes, packed, result[1], {call, epilogue}, call.context());
}

}  // namespace tenslet::detail
