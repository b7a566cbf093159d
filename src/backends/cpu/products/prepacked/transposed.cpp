// A transposed convolution whose windows do not overlap, as in upsampling with the stride equal to the filter's size.
// Each input pixel times one row of the filter gives a run of neighbouring output pixels, so it is a plain GEMM that
// writes straight to the result.

#include <algorithm>

#include "backends/cpu/products/prepacked/methods.h"
#include "backends/cpu/products/prepacked/panels.h"
#include "backends/cpu/products/prepacked/patch_table.h"

namespace tenslet::detail {
namespace {

/// The input pixels in a block, which stays in the cache while it is multiplied by every panel.
constexpr std::int64_t block_pixels = 96;

/// The lines of the result. Every convolution is seen as having three spatial axes.
class ResultLines {
 public:
  ResultLines(const Shape& input, const Shape& weight) {
    if (input.size() > 3) {
      height_ = input[input.size() - 2];
      row_taps_ = weight[weight.size() - 2];
    }
    if (input.size() > 4) plane_taps_ = weight[2];
  }

  /// The result's line that a line of the input times a row of the filter gives. All are counted in row-major order.
  std::int64_t of(std::int64_t line, std::int64_t taps) const {
    const std::int64_t plane = line / height_ * plane_taps_ + taps / row_taps_;
    return (plane * height_ + line % height_) * row_taps_ + taps % row_taps_;
  }

 private:
  std::int64_t height_ = 1;
  std::int64_t row_taps_ = 1;
  std::int64_t plane_taps_ = 1;
};

}  // namespace

void transposed_conv(const KernelCall& call) {
  const auto& attributes = call.attributes<PackedConvAttributes>();
  const Shape& weight = attributes.weight_shape;
  const KernelContext& context = call.context();
  const ChannelsLast images(call.input(0), context);
  const PatchTable pixels(static_cast<const float*>(images.raw().data), PatchTable::pixels_of(images.raw()), weight[0],
                          1, context);
  const ResultLines lines(call.input(0).shape, weight);
  const std::int64_t width = call.input(0).shape.back();
  const std::int64_t columns = weight.back() * weight[1];
  const WeightPanels panels(call.input(1), columns);

  PackedOperands operands(call, attributes.epilogue);
  const Scratch repeated_bias = context.scratch(columns * 4);
  if (operands.bias != nullptr) {
    auto* const bias = reinterpret_cast<float*>(repeated_bias.data());
    for (std::int64_t column = 0; column < columns; column += weight[1])
      std::copy_n(operands.bias, weight[1], bias + column);
    operands.bias = bias;
  }

  const std::int64_t blocks = divide_up(pixels.pixels(), block_pixels);
  const std::int64_t work = block_pixels * std::max<std::int64_t>(call.input(1).size(), 1);
  context.parallel_for(blocks, divide_up(panel_grain, work), [&](std::int64_t begin, std::int64_t end) {
    const Scratch table = context.scratch(pixels.bytes(block_pixels));
    const Scratch widened = context.scratch(panels.scratch_bytes());
    for (std::int64_t first = begin * block_pixels; first < end * block_pixels; first += block_pixels) {
      const SegmentedRows block = pixels.list(first, std::min(block_pixels, pixels.pixels() - first), table.data());
      for (std::int64_t index = 0; index < panels.count(); ++index) {
        const WeightPanels::Panel panel = panels[index];
        const std::int64_t column = panel.first_column - panel.group * columns;
        SegmentedRows run = block;
        run.is_cold &= index == 0;
        for (std::int64_t pixel = first; pixel < first + block.rows; pixel += run.rows, run.starts += run.rows) {
          run.rows = std::min(first + block.rows - pixel, width - pixel % width);
          const std::int64_t row = lines.of(pixel / width, panel.group) * width + pixel % width;
          panels.multiply(run, {panel.first_strip, 0},
                          operands.at(row * columns + column, columns, column, panel.columns), {-1, 0}, widened.data());
        }
      }
    }
  });
}

}  // namespace tenslet::detail
