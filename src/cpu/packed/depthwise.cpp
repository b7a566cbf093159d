// Depthwise convolution, with vectors along the channels.

#include "cpu/packed/depthwise.h"

#include <algorithm>
#include <array>

#include "base/integer_math.h"
#include "cpu/copy/copy.h"
#include "cpu/packed/depthwise_patch.h"
#include "cpu/spatial/taps.h"
#include "layout/windows.h"

namespace tenslet::detail {
namespace depthwise {
namespace {

/// The least work, in multiplications, that is worth handing to another thread.
constexpr std::int64_t grain_products = 65536;
/// The input that a patch reads is at most this much, so that most of it is in the level-1 cache for the next row.
constexpr std::int64_t window_bytes = 16384;
constexpr std::int64_t band_rows = 8;

const float* floats_of(const RawTensor& tensor) { return static_cast<const float*>(tensor.data); }

class Convolution {
 public:
  /// The input's channels are neighbours in memory.
  Convolution(const KernelCall& call, const RawTensor& input)
      : call_(call),
        epilogue_(call.attributes<PackedConvAttributes>().epilogue),
        input_(spatial::as_volumes(input)),
        result_(spatial::as_volumes(call.output())),
        residual_(epilogue_.has_residual ? spatial::as_volumes(call.input(call.input_count() - 1)) : result_) {
    const auto& attributes = call.attributes<PackedConvAttributes>();
    const ConvAttributes& convolution = attributes.convolution;
    const std::size_t rank = convolution.stride.size();
    axes_.fill({.size = 1});
    for (std::size_t axis = 0; axis < rank; ++axis) {
      axes_[3 - rank + axis] = {.input = input.shape[axis + 2],
                                .size = attributes.weight_shape[axis + 2],
                                .stride = convolution.stride[axis],
                                .dilation = convolution.dilation[axis],
                                .padding_before = convolution.padding_before[axis]};
    }
    const std::int64_t channels = result_.shape[1];
    row_ = {axes_[2].input,    axes_[2].size, axes_[2].stride,      axes_[2].dilation,
            input_.strides[4], channels,      residual_.strides[4], result_.strides[4]};
    function_ = patch_function(row_);
    const std::int64_t window = axes_[0].size * axes_[1].size * (patch_pixels * std::min(row_.stride, row_.taps) + row_.taps);
    channel_part_ = balanced_part(channels, std::max<std::int64_t>(window_bytes / 4 / window, 16), 16);
  }

  void run() const {
    const Shape& shape = result_.shape;
    const std::int64_t row_products = shape[1] * shape[4] * axes_[0].size * axes_[1].size * axes_[2].size;
    const auto run_rows = [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t row = begin % shape[3];
        const std::int64_t layer = begin / shape[3];
        const std::int64_t rows = balanced_part(std::min(end - begin, shape[3] - row), band_rows);
        run_band(layer / shape[2], layer % shape[2], row, rows);
        begin += rows;
      }
    };
    call_.context().parallel_for(shape[0] * shape[2] * shape[3], divide_up(grain_products, row_products), run_rows);
  }

 private:
  /// The taps along the depth or the height that a position of the result reads; moves the patch to the first.
  TapRun enter(std::size_t index, std::int64_t position, Patch& patch) const {
    const nn::PoolAxis& axis = axes_[index];
    const Positions window = window_at(axis, position);
    if (window.count == 0) return {};
    const std::int64_t weight_step = row_.weight_step * row_.taps * (index == 0 ? axes_[1].size : 1);
    const std::int64_t skipped = window.first - (position * axis.stride - axis.padding_before);
    patch.input += window.first * input_.strides[index + 2];
    if (skipped != 0) patch.weight += skipped / axis.dilation * weight_step;
    return {window.count, axis.dilation * input_.strides[index + 2], weight_step};
  }

  /// Patches run down a band of rows before they move along it, so that the lines they share stay in the cache.
  void run_band(std::int64_t sample, std::int64_t layer, std::int64_t first_row, std::int64_t rows) const {
    const auto row_of = [&](const RawTensor& tensor, std::int64_t row) {
      return static_cast<float*>(tensor.data) + sample * tensor.strides[0] + layer * tensor.strides[2] +
             row * tensor.strides[3];
    };
    SmallVector<Patch, 16> starts;
    for (std::int64_t row = first_row; row < first_row + rows; ++row) {
      Patch start{.input = floats_of(input_) + sample * input_.strides[0],
                  .weight = floats_of(call_.input(1)),
                  .residual = row_of(residual_, row),
                  .result = row_of(result_, row)};
      start.layers = enter(0, layer, start);
      start.lines = enter(1, row, start);
      starts.push_back(start);
    }
    const std::int64_t width = result_.shape[4];
    for (std::int64_t column = 0; column < width; column += patch_pixels) {
      for (std::int64_t channel = 0; channel < result_.shape[1]; channel += channel_part_) {
        for (const Patch& start : starts) {
          function_({start.input + channel, start.weight + channel,
                     epilogue_.has_bias ? floats_of(call_.input(2)) + channel : nullptr,
                     epilogue_.has_residual ? start.residual + column * row_.residual_step + channel : nullptr,
                     start.result + column * row_.result_step + channel, std::min(patch_pixels, width - column),
                     std::min(channel_part_, result_.shape[1] - channel), column * row_.stride - axes_[2].padding_before,
                     start.layers, start.lines},
                    row_, epilogue_);
        }
      }
    }
  }

  const KernelCall& call_;
  const Epilogue& epilogue_;
  RawTensor input_;
  RawTensor result_;
  RawTensor residual_;
  std::array<nn::PoolAxis, 3> axes_;
  RowShape row_;
  PatchFunction function_;
  std::int64_t channel_part_;
};

}  // namespace
}  // namespace depthwise

void depthwise_conv(const KernelCall& call) {
  const RawTensor& input = call.input();
  if (input.strides[1] == 1 || input.shape[1] == 1) return depthwise::Convolution(call, input).run();

  const Scratch memory = call.context().scratch(input.size() * itemsize(input.dtype));
  RawTensor channels_last{input, memory.data()};
  std::int64_t stride = input.shape[1];
  for (std::size_t axis = input.shape.size() - 1; axis > 1; stride *= input.shape[axis--])
    channels_last.strides[axis] = stride;
  channels_last.strides[0] = stride;
  channels_last.strides[1] = 1;
  copy_tensor(channels_last, input, call.context());
  depthwise::Convolution(call, channels_last).run();
}

}  // namespace tenslet::detail
