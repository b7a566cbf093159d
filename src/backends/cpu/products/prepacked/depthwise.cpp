// Depthwise convolution, with vectors along the channels.

#include "backends/cpu/products/prepacked/depthwise.h"

#include <array>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/products/prepacked/depthwise_rows.h"
#include "backends/cpu/spatial/taps.h"
#include "base/integer_math.h"
#include "layout/windows.h"

namespace tenslet::detail {
namespace depthwise {
namespace {

/// The least work, in multiplications, that is worth handing to another thread.
constexpr std::int64_t grain_products = 65536;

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
    const PoolAxis& across = axes_[2];
    shape_ = {.channels = result_.shape[1],
              .width = result_.shape[4],
              .input_width = across.input,
              .taps = across.size,
              .stride = across.stride,
              .dilation = across.dilation,
              .padding = across.padding_before,
              .input_step = input_.strides[4],
              .residual_step = residual_.strides[4],
              .result_step = result_.strides[4]};
  }

  void run() const {
    const Shape& extents = result_.shape;
    const RowLoop loop = row_loop(shape_);
    const std::int64_t row_products = shape_.channels * shape_.width * axes_[0].size * axes_[1].size * axes_[2].size;
    const auto run_rows = [&](std::int64_t begin, std::int64_t end) {
      for (; begin < end; ++begin) {
        const std::int64_t layer = begin / extents[3];
        loop(row_at(layer / extents[2], layer % extents[2], begin % extents[3]), shape_, epilogue_);
      }
    };
    call_.context().parallel_for(extents[0] * extents[2] * extents[3], divide_up(grain_products, row_products),
                                 run_rows);
  }

 private:
  /// The taps along the depth or the height that a position of the result reads; moves the row to the first.
  TapRun enter(std::size_t index, std::int64_t position, Row& row) const {
    const PoolAxis& axis = axes_[index];
    const Positions window = window_at(axis, position);
    if (window.count == 0) return {};
    const std::int64_t weight_step = shape_.channels * shape_.taps * (index == 0 ? axes_[1].size : 1);
    const std::int64_t skipped = window.first - (position * axis.stride - axis.padding_before);
    row.input += window.first * input_.strides[index + 2];
    if (skipped != 0) row.weight += skipped / axis.dilation * weight_step;
    return {window.count, axis.dilation * input_.strides[index + 2], weight_step};
  }

  Row row_at(std::int64_t sample, std::int64_t layer, std::int64_t line) const {
    const auto start_in = [&](const RawTensor& tensor) {
      return static_cast<float*>(tensor.data) + sample * tensor.strides[0] + layer * tensor.strides[2] +
             line * tensor.strides[3];
    };
    Row row{.input = floats_of(input_) + sample * input_.strides[0],
            .weight = floats_of(call_.input(1)),
            .bias = epilogue_.has_bias ? floats_of(call_.input(2)) : nullptr,
            .residual = epilogue_.has_residual ? start_in(residual_) : nullptr,
            .result = start_in(result_)};
    row.layers = enter(0, layer, row);
    row.lines = enter(1, line, row);
    return row;
  }

  const KernelCall& call_;
  const Epilogue& epilogue_;
  RawTensor input_;
  RawTensor result_;
  RawTensor residual_;
  std::array<PoolAxis, 3> axes_;
  RowShape shape_;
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
