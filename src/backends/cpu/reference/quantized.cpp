#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/products/int8/int8_kernels.h"
#include "backends/cpu/products/int8/range.h"
#include "backends/cpu/reference/activation.h"
#include "backends/cpu/reference/elements.h"
#include "base/quantized_attributes.h"
#include "layout/packed_integers.h"

namespace tenslet::detail {
namespace {

std::int64_t integer_at(const RawTensor& tensor, const Shape& index) { return read(tensor, index).as<std::int64_t>(); }
float float_at(const RawTensor& tensor, const Shape& index) { return read(tensor, index).as<float>(); }
std::int64_t only_integer(const RawTensor& tensor) {
  return Scalar::load(tensor.dtype, tensor.data).as<std::int64_t>();
}

void quantize_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    const float quotient = float_at(call.input(0), index) / float_at(call.input(1), index);
    // A float saturates as it is stored in an integer.
    write(call.output(), index,
          std::isnan(quotient) ? -HUGE_VALF : std::nearbyint(quotient) + float_at(call.input(2), index));
  });
}

void dequantize_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    const std::int64_t difference = integer_at(call.input(0), index) - integer_at(call.input(2), index);
    write(call.output(), index, static_cast<float>(difference) * float_at(call.input(1), index));
  });
}

void quantization_parameters_kernel(const KernelCall& call) {
  ValueRange range;
  for_each_index(call.input().shape, [&](const Shape& index) { range.cover(float_at(call.input(), index)); });
  range.store_parameters(call);
}

/// Gives `weight - zero_point` for a column and a position along the depth.
using WeightAt = FunctionRef<std::int64_t(std::int64_t, std::int64_t)>;

/// The index of a weight's element.
Shape weight_index(const Shape& weight, std::int64_t column, std::int64_t depth) {
  Shape index = weight;
  index[0] = column;
  index[1] = depth % weight[1];
  std::int64_t tap = depth / weight[1];
  for (std::size_t axis = weight.size(); axis-- > 2; tap /= weight[axis]) index[axis] = tap % weight[axis];
  return index;
}

std::int64_t row_sum(const KernelCall& call, Shape index, WeightAt weight_at) {
  const std::int64_t column = index.back();
  std::int64_t sum = 0;
  for (index.back() = 0; index.back() < call.input(0).shape.back(); ++index.back())
    sum += (integer_at(call.input(0), index) - only_integer(call.input(2))) * weight_at(column, index.back());
  return sum;
}

std::int64_t patch_sum(const KernelCall& call, const Shape& index, const Shape& weight,
                       const ConvAttributes& convolution, WeightAt weight_at) {
  std::int64_t sum = 0;
  for (std::int64_t depth = 0; depth < weight[1] * tap_count(weight); ++depth) {
    Shape at = weight_index(weight, index[0], depth);
    at[1] += index[1] / (weight[0] / convolution.groups) * weight[1];
    bool is_inside = true;
    for (std::size_t axis = 2; axis < at.size(); ++axis) {
      at[axis] = index[axis] * convolution.stride[axis - 2] + at[axis] * convolution.dilation[axis - 2] -
                 convolution.padding_before[axis - 2];
      is_inside = is_inside && at[axis] >= 0 && at[axis] < call.input(0).shape[axis];
    }
    if (is_inside) sum += (integer_at(call.input(0), at) - only_integer(call.input(2))) * weight_at(index[1], depth);
  }
  return sum;
}

void integer_matmul_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    write(call.output(), index, row_sum(call, index, [&](std::int64_t /*column*/, std::int64_t depth) {
            Shape at = index;
            at[at.size() - 2] = depth;
            return integer_at(call.input(1), at) - integer_at(call.input(3), at);
          }));
  });
}

void integer_conv_kernel(const KernelCall& call) {
  const RawTensor& weight = call.input(1);
  const auto weight_at = [&](std::int64_t column, std::int64_t depth) {
    return integer_at(weight, weight_index(weight.shape, column, depth)) - integer_at(call.input(3), {column});
  };
  for_each_index(call.output().shape, [&](const Shape& index) {
    write(call.output(), index, patch_sum(call, index, weight.shape, call.attributes<ConvAttributes>(), weight_at));
  });
}

/// One column of a packed weight.
class PackedColumn {
 public:
  PackedColumn(const RawTensor& packed, const Shape& weight, std::int64_t column) : layout_(weight) {
    const std::int64_t columns = weight[0] / packed.shape[0];
    panel_ = static_cast<std::int8_t*>(address_of(packed, {column / columns, column % columns / panel_columns, 0}));
    lane_ = column % columns % panel_columns;
  }

  std::int32_t& zero_point() const { return header().zero_points[lane_]; }
  std::int32_t& sum() const { return header().sums[lane_]; }
  std::int32_t& offset() const { return header().offsets[lane_]; }
  std::int8_t& hazards(std::int64_t round) const { return panel_[IntegerPanelLayout::hazards + round]; }
  std::int8_t& operator[](std::int64_t depth) const {
    return panel_[layout_.weights + depth / step_depth * step_bytes + lane_ * step_depth + depth % step_depth];
  }

  /// Whether products with these weights can add up to more than 16 bits hold.
  bool is_unsafe(std::initializer_list<std::int64_t> depths) const {
    int positive = 0;
    int negative = 0;
    for (const std::int64_t depth : depths) ((*this)[depth] > 0 ? positive : negative) += std::abs((*this)[depth]);
    return std::max(positive, negative) > safe_weight_sum;
  }

 private:
  IntegerPanelHeader& header() const { return *reinterpret_cast<IntegerPanelHeader*>(panel_); }

  IntegerPanelLayout layout_;
  std::int8_t* panel_;
  std::int64_t lane_;
};

void pack_integers_kernel(const KernelCall& call) {
  const RawTensor& weight = call.input(0);
  const IntegerPanelLayout layout(weight.shape);
  const std::int64_t shift = weight.dtype == DType::uint8 ? 128 : 0;
  std::memset(call.output().data, 0, static_cast<std::size_t>(call.output().size()));
  for (std::int64_t index = 0; index < weight.shape[0]; ++index) {
    const PackedColumn column(call.output(), weight.shape, index);
    column.zero_point() = static_cast<std::int32_t>(integer_at(call.input(1), {index}) - shift);
    if (call.input_count() == 3) column.offset() = read(call.input(2), {index}).as<std::int32_t>();
    std::int64_t sum = 0;
    for (std::int64_t depth = 0; depth < layout.depth; ++depth) {
      column[depth] = static_cast<std::int8_t>(integer_at(weight, weight_index(weight.shape, index, depth)) - shift);
      sum += column[depth] - column.zero_point();
    }
    column.sum() = static_cast<std::int32_t>(sum);
    for (std::int64_t round = 0; round < layout.rounds; ++round) {
      unsigned hazards = static_cast<std::uint8_t>(column.hazards(round));
      for (const std::int64_t early : {round * round_depth, round * round_depth + 2}) {
        const std::int64_t late = early + step_depth;
        if (column.is_unsafe({early, early + 1})) hazards |= pair_hazard(0);
        if (column.is_unsafe({late, late + 1})) hazards |= pair_hazard(1);
        if (column.is_unsafe({early, early + 1, late, late + 1})) hazards |= round_hazard;
      }
      column.hazards(round) = static_cast<std::int8_t>(hazards);
    }
  }
}

void packed_integer_product_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<IntegerProductAttributes>();
  for_each_index(call.output().shape, [&](const Shape& index) {
    const auto& [weight, convolution, epilogue] = attributes;
    const std::int64_t channel = convolution ? index[1] : index.back();
    const PackedColumn column(call.input(1), weight, channel);
    const auto weight_at = [&](std::int64_t /*column*/, std::int64_t depth) {
      return std::int64_t{column[depth]} - column.zero_point();
    };
    const auto sum = static_cast<std::int32_t>(
        column.offset() +
        (convolution ? patch_sum(call, index, weight, *convolution, weight_at) : row_sum(call, index, weight_at)));
    if (!epilogue) return write(call.output(), index, sum);
    float value = static_cast<float>(sum) * float_at(call.input(3), {channel});
    if (epilogue->has_bias) value += float_at(call.input(4), {channel});
    if (epilogue->has_residual) value += float_at(call.input(call.input_count() - 1), index);
    write(call.output(), index, activated(*epilogue, value) * epilogue->scale + epilogue->shift);
  });
}

}  // namespace

void list_reference_quantized(KernelList& list) {
  add_kernels(list, "quantize", floating_dtypes, quantize_kernel);
  add_kernels(list, "dequantize", quantized_dtypes, dequantize_kernel);
  add_kernels(list, "quantization_parameters", floating_dtypes, quantization_parameters_kernel);
  add_kernels(list, "integer_matmul", byte_dtypes, integer_matmul_kernel);
  add_kernels(list, "integer_conv", byte_dtypes, integer_conv_kernel);
  add_kernels(list, "pack_integers", byte_dtypes, pack_integers_kernel);
  add_kernels(list, "packed_integer_product", byte_dtypes, packed_integer_product_kernel);
}

}  // namespace tenslet::detail
