// A transposed convolution whose windows do not overlap is a product that gives each pixel's whole window, followed by
// a move of the windows to their places.

#include <algorithm>

#include "cpu/copy/plane.h"
#include "cpu/packed/methods.h"
#include "cpu/packed/panels.h"
#include "cpu/packed/patch_table.h"

namespace tenslet::detail {
namespace {

/// The windows that are held at a time fill half of the level-1 cache, unless that is too few rows for a product.
constexpr std::int64_t block_floats = 4096;
constexpr std::int64_t row_multiple = 24;

/// Where the windows lie in the result. Every convolution is seen as having three spatial axes.
class Windows {
 public:
  Windows(const Shape& input, const Shape& weight) : channels_(weight[1]) {
    for (std::size_t axis = 2; axis < input.size(); ++axis) {
      extents_[3 + axis - input.size()] = input[axis];
      taps_[3 + axis - input.size()] = weight[axis];
    }
  }

  /// Calls `visit(in_windows, in_result, pixels, length)` for each block whose rows are `length` apart in the result.
  template <class Visit>
  void for_each_block(std::int64_t first, std::int64_t count, Visit visit) const {
    const std::int64_t length = taps_[2] * channels_;
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t line = (first + done) / extents_[2];
      const std::int64_t column = first + done - line * extents_[2];
      const std::int64_t plane = line / extents_[1];
      const std::int64_t row = line - plane * extents_[1];
      const std::int64_t pixels = std::min(count - done, extents_[2] - column);
      for (std::int64_t outer = 0; outer < taps_[0]; ++outer) {
        for (std::int64_t middle = 0; middle < taps_[1]; ++middle) {
          const std::int64_t result_line = ((plane * taps_[0] + outer) * extents_[1] + row) * taps_[1] + middle;
          visit(((done * taps_[0] + outer) * taps_[1] + middle) * length, (result_line * extents_[2] + column) * length,
                pixels, length);
        }
      }
      done += pixels;
    }
  }

 private:
  std::int64_t channels_;
  std::array<std::int64_t, 3> extents_{1, 1, 1};
  std::array<std::int64_t, 3> taps_{1, 1, 1};
};

Plane plane_of(const float* data, std::int64_t stride) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), DType::float32, stride};
}

}  // namespace

void transposed_conv(const KernelCall& call) {
  const auto& attributes = call.attributes<PackedConvAttributes>();
  const Shape& weight = attributes.weight_shape;
  const KernelContext& context = call.context();
  const PackedOperands operands(call, attributes.epilogue);
  const ChannelsLast images(call.input(0), context);
  const PatchTable pixels(static_cast<const float*>(images.raw().data), PatchTable::pixels_of(images.raw()), weight[0],
                          1, context);
  const Windows windows(call.input(0).shape, weight);
  const std::int64_t columns = tap_count(weight) * weight[1];
  const WeightPanels panels(call.input(1), columns);

  const Scratch bias_memory = context.scratch(columns * 4);
  auto* const bias = reinterpret_cast<float*>(bias_memory.data());
  for (std::int64_t column = 0; operands.bias != nullptr && column < columns; column += weight[1])
    std::copy_n(operands.bias, weight[1], bias + column);

  const std::int64_t height = std::max<std::int64_t>(block_floats / columns / row_multiple, 1) * row_multiple;
  const std::int64_t work = height * columns * std::max<std::int64_t>(weight[0], 1);
  context.parallel_for(
      divide_up(pixels.pixels(), height), divide_up(panel_grain, work), [&](std::int64_t begin, std::int64_t end) {
        const std::int64_t sums_at = pixels.bytes(height) + panels.scratch_bytes();
        const Scratch memory = context.scratch(sums_at + height * columns * 4);
        auto* const sums = reinterpret_cast<float*>(memory.data() + sums_at);
        for (std::int64_t first = begin * height; first < end * height; first += height) {
          const SegmentedRows left = pixels.list(first, std::min(height, pixels.pixels() - first), memory.data());
          if (operands.residual != nullptr) {
            windows.for_each_block(first, left.rows, [&](auto in_windows, auto in_result, auto rows, auto length) {
              copy_plane(plane_of(sums + in_windows, columns), plane_of(operands.residual + in_result, length), rows,
                         length);
            });
          }
          for (std::int64_t index = 0; index < panels.count(); ++index) {
            const WeightPanels::Panel panel = panels[index];
            float* const part = sums + panel.first_column;
            const Destination to{part,
                                 columns,
                                 panel.columns,
                                 operands.bias != nullptr ? bias + panel.first_column : nullptr,
                                 operands.residual != nullptr ? part : nullptr,
                                 operands.epilogue};
            panels.multiply(left, {panel.first_strip, 0}, to, {-1, 0}, memory.data() + pixels.bytes(height));
          }
          windows.for_each_block(first, left.rows, [&](auto in_windows, auto in_result, auto rows, auto length) {
            copy_plane(plane_of(operands.result + in_result, length), plane_of(sums + in_windows, columns), rows,
                       length);
          });
        }
      });
}

}  // namespace tenslet::detail
