#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/products/prepacked/prepacked_kernels.h"
#include "backends/cpu/products/winograd_matrices.h"
#include "backends/cpu/reference/activation.h"
#include "backends/cpu/reference/elements.h"

namespace tenslet::detail {
namespace {

double number_at(const RawTensor& tensor, const Shape& index) { return read(tensor, index).as<double>(); }

void finish(const KernelCall& call, const Epilogue& epilogue, const Shape& index, std::int64_t channel, double sum) {
  if (epilogue.has_bias) sum += number_at(call.input(2), {channel});
  if (epilogue.has_residual) sum += number_at(call.input(call.input_count() - 1), index);
  write(call.output(), index, activated(epilogue, sum) * epilogue.scale + epilogue.shift);
}

double packed_element(const RawTensor& packed, std::int64_t group, std::int64_t depth, std::int64_t column) {
  return number_at(packed, {group, column / strip_width, depth, column % strip_width});
}

/// The index of a weight's element, whose tap is counted in row-major order.
Shape weight_index(const Shape& weight, std::int64_t column, std::int64_t channel, std::int64_t tap) {
  Shape index = weight;
  index[0] = column;
  index[1] = channel;
  for (std::size_t axis = weight.size(); axis-- > 2; tap /= weight[axis]) index[axis] = tap % weight[axis];
  return index;
}

void pack_weight_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<PackWeightAttributes>();
  const RawTensor& weight = call.input(0);
  const std::optional<WinogradForm> form = winograd_form(weight.shape, attributes.method);
  const std::int64_t columns = weight.shape[0] / attributes.groups;
  for_each_index(call.output().shape, [&](const Shape& index) {
    const std::int64_t within_group = index[1] * strip_width + index[3];
    if (within_group >= columns) return write(call.output(), index, 0.0);
    const std::int64_t column = index[0] * columns + within_group;
    const auto element = [&](std::int64_t tap) {
      const double value = number_at(weight, weight_index(weight.shape, column, index[2] % weight.shape[1], tap));
      return call.input_count() == 2 ? value * number_at(call.input(1), {column}) : value;
    };
    if (!form) return write(call.output(), index, element(index[2] / weight.shape[1]));
    const auto point = static_cast<int>(index[2] / weight.shape[1]);
    double sum = 0;
    for (int tap = 0; tap < form->all_taps(); ++tap) {
      const double outer = form->is_square ? share_of_tap(*form, point / form->points(), tap / form->taps) : 1;
      sum += outer * share_of_tap(*form, point % form->points(), tap % form->taps) * element(tap);
    }
    write(call.output(), index, sum);
  });
}

void packed_matmul_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    double sum = 0;
    Shape x = index;
    for (x.back() = 0; x.back() < call.input(0).shape.back(); ++x.back())
      sum += number_at(call.input(0), x) * packed_element(call.input(1), 0, x.back(), index.back());
    finish(call, call.attributes<PackedMatmulAttributes>().epilogue, index, index.back(), sum);
  });
}

/// The weight of a convolution that is not transposed, as `[columns, taps, channels]`.
std::vector<double> unpacked(const RawTensor& packed, const PackedConvAttributes& attributes) {
  const Shape& weight = attributes.weight_shape;
  const std::optional<WinogradForm> form = winograd_form(weight, attributes.method);
  const std::int64_t columns = weight[0] / attributes.convolution.groups;
  std::vector<double> result;
  for_each_index({weight[0], tap_count(weight), weight[1]}, [&](const Shape& index) {
    double value = 0;
    if (attributes.method == ConvMethod::depthwise) {
      value = static_cast<const float*>(packed.data)[index[1] * weight[0] + index[0]];
    } else if (form) {
      for (int point = 0; point < form->all_points(); ++point) {
        value += share_of_point(*form, static_cast<int>(index[1]), point) *
                 packed_element(packed, 0, point * weight[1] + index[2], index[0]);
      }
    } else {
      value = packed_element(packed, index[0] / columns, index[1] * weight[1] + index[2], index[0] % columns);
    }
    result.push_back(value);
  });
  return result;
}

void transposed_kernel(const KernelCall& call, const PackedConvAttributes& attributes) {
  const Shape& weight = attributes.weight_shape;
  for_each_index(call.output().shape, [&](const Shape& y) {
    Shape x = y;
    std::int64_t tap = 0;
    for (std::size_t axis = 2; axis < y.size(); ++axis) {
      x[axis] = y[axis] / weight[axis];
      tap = tap * weight[axis] + y[axis] % weight[axis];
    }
    double sum = 0;
    for (x[1] = 0; x[1] < weight[0]; ++x[1])
      sum += number_at(call.input(0), x) *
             packed_element(call.input(1), tap / weight.back(), x[1], tap % weight.back() * weight[1] + y[1]);
    finish(call, attributes.epilogue, y, y[1], sum);
  });
}

void packed_conv_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<PackedConvAttributes>();
  if (attributes.method == ConvMethod::transposed) return transposed_kernel(call, attributes);
  const ConvAttributes& convolution = attributes.convolution;
  const Shape& weight = attributes.weight_shape;
  const RawTensor& input = call.input(0);
  const std::vector<double> factors = unpacked(call.input(1), attributes);
  const std::int64_t taps = tap_count(weight);
  for_each_index(call.output().shape, [&](const Shape& y) {
    double sum = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      Shape x = weight_index(weight, y[0], 0, tap);
      bool is_inside = true;
      for (std::size_t axis = 2; axis < y.size(); ++axis) {
        x[axis] = y[axis] * convolution.stride[axis - 2] + x[axis] * convolution.dilation[axis - 2] -
                  convolution.padding_before[axis - 2];
        is_inside &= x[axis] >= 0 && x[axis] < input.shape[axis];
      }
      for (std::int64_t channel = 0; channel < weight[1]; ++channel) {
        x[1] = y[1] / (weight[0] / convolution.groups) * weight[1] + channel;
        sum += (is_inside ? number_at(input, x) : 0) *
               factors[static_cast<std::size_t>((y[1] * taps + tap) * weight[1] + channel)];
      }
    }
    finish(call, attributes.epilogue, y, y[1], sum);
  });
}

}  // namespace

void list_reference_packed(KernelList& list) {
  add_kernels(list, "pack_weight", weight_dtypes, pack_weight_kernel);
  list.push_back({"packed_matmul", DType::float32, packed_matmul_kernel});
  list.push_back({"packed_conv", DType::float32, packed_conv_kernel});
}

}  // namespace tenslet::detail
