// Depthwise convolution, with vectors along the channels.

#include "backends/cpu/products/prepacked/depthwise.h"

#include <array>

#include "backends/cpu/products/prepacked/depthwise_rows.h"
#include "backends/cpu/products/prepacked/patch_table.h"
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
    axes_ = convolution_windows(attributes.convolution, input, attributes.weight_shape, call.output().shape);
    shape_ = {.channels = result_.shape[1],
              .across = axes_[2],
              .residual_step = residual_.strides[4],
              .result_step = result_.strides[4]};
  }

  void run() const {
    const Shape& extents = result_.shape;
    const RowLoop loop = row_loop(shape_);
    const std::int64_t row_products = shape_.channels * axes_[2].output * axes_[0].taps * axes_[1].taps * axes_[2].taps;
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
  /// For an output position along the depth (`index` 0) or the height (1): the taps that do not fall in the padding.
  /// Advances the row's input and weight pointers to the first of them.
  TapRun enter(std::size_t index, std::int64_t position, Row& row) const {
    const SlidingWindow& axis = axes_[index];
    const Positions taps = axis.taps_inside(position);
    if (taps.count == 0) return {};
    const std::int64_t weight_step = shape_.channels * axes_[2].taps * (index == 0 ? axes_[1].taps : 1);
    row.input += axis.position(position, taps.first) * axis.input_step;
    row.weight += taps.first * weight_step;
    return {taps.count, axis.dilation * axis.input_step, weight_step};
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
  std::array<SlidingWindow, 3> axes_;
  RowShape shape_;
};

}  // namespace
}  // namespace depthwise

void depthwise_conv(const KernelCall& call) {
  const ChannelsLast images(call.input(), call.context());
  depthwise::Convolution(call, images.raw()).run();
}

}  // namespace tenslet::detail
