#include <cmath>
#include <vector>

#include "backends/cpu/normalize/normalize_kernels.h"
#include "backends/cpu/reference/elements.h"
#include "tenslet/nn/normalization_attributes.h"

namespace tenslet::detail {
namespace {

using Number = long double;
using Numbers = std::vector<Number>;

Numbers elements_of(const RawTensor& tensor) {
  Numbers numbers;
  for_each_index(tensor.shape, [&](const Shape& index) { numbers.push_back(read(tensor, index).as<double>()); });
  return numbers;
}

void set_elements(const RawTensor& tensor, const Numbers& numbers) {
  std::size_t next = 0;
  for_each_index(tensor.shape, [&](const Shape& index) { write(tensor, index, static_cast<double>(numbers[next++])); });
}

std::size_t size_of(const TensorSpec& tensor) { return static_cast<std::size_t>(tensor.size()); }

/// The elements of an input in row-major order, each with the set that it is normalised in and the weight that it gets.
struct Sets {
  Numbers x;
  std::size_t set_count = 0;
  std::size_t parameter_count = 0;
  std::vector<std::size_t> set = {};
  std::vector<std::size_t> parameter = {};

  /// The mean of `term(element)` over each set.
  template <class Term>
  Numbers means(Term term) const {
    Numbers totals(set_count);
    Numbers counts(set_count);
    for (std::size_t element = 0; element < x.size(); ++element) {
      totals[set[element]] += term(element);
      ++counts[set[element]];
    }
    for (std::size_t index = 0; index < set_count; ++index) totals[index] /= counts[index];
    return totals;
  }
};

struct Moments {
  Numbers mean;
  Numbers variance;
};

Sets channel_sets(const RawTensor& input, const TensorSpec& moments) {
  Sets sets{elements_of(input), size_of(moments), static_cast<std::size_t>(input.shape[1])};
  const std::int64_t groups = moments.shape.back();
  for_each_index(input.shape, [&](const Shape& index) {
    const std::int64_t sample = moments.shape.size() == 2 ? index[0] : 0;
    sets.set.push_back(static_cast<std::size_t>(sample * groups + index[1] / (input.shape[1] / groups)));
    sets.parameter.push_back(static_cast<std::size_t>(index[1]));
  });
  return sets;
}

Sets layer_sets(const RawTensor& input, std::int64_t axis_count) {
  const std::size_t width = size_of({.shape = Shape(input.shape.end() - axis_count, input.shape.end())});
  Sets sets{elements_of(input), width == 0 ? 0 : size_of(input) / width, width};
  for (std::size_t element = 0; element < sets.x.size(); ++element) {
    sets.set.push_back(element / width);
    sets.parameter.push_back(element % width);
  }
  return sets;
}

Moments moments_of(const Sets& sets, bool centered) {
  const Numbers mean = sets.means([&](std::size_t element) { return centered ? sets.x[element] : 0; });
  return {mean, sets.means([&](std::size_t element) {
            const Number deviation = sets.x[element] - mean[sets.set[element]];
            return deviation * deviation;
          })};
}

/// What the two normalisations have in common.
struct Normalization {
  Sets sets;
  Moments moments;
  Numbers weight;
  double eps;
  bool has_bias;
  /// Whether each moment is a function of the input.
  bool own_mean;
  bool own_variance;

  Number factor(std::size_t element) const { return 1 / std::sqrt(moments.variance[sets.set[element]] + eps); }
  Number standard(std::size_t element) const {
    return (sets.x[element] - moments.mean[sets.set[element]]) * factor(element);
  }
};

Normalization channel_normalization(const KernelCall& call) {
  const auto& attributes = call.attributes<ChannelNormAttributes>();
  const Sets sets = channel_sets(call.input(), call.input(1));
  Moments moments{elements_of(call.input(1)), elements_of(call.input(2))};
  if (attributes.own_moments) {
    const Numbers residuals = elements_of(call.input(3));
    for (std::size_t set = 0; set < sets.set_count; ++set) {
      moments.mean[set] += residuals[set];
      moments.variance[set] *= moments.variance[set];
    }
  }
  return {
      sets,
      moments,
      attributes.has_weight ? elements_of(call.input(attributes.first_parameter())) : Numbers(sets.parameter_count, 1),
      attributes.eps,
      attributes.has_bias,
      attributes.own_moments,
      attributes.own_moments};
}

Normalization layer_normalization(const KernelCall& call) {
  const auto& attributes = call.attributes<LayerNormAttributes>();
  const Sets sets = layer_sets(call.input(), attributes.axis_count);
  return {sets,
          moments_of(sets, attributes.centered),
          attributes.has_weight ? elements_of(call.input(1)) : Numbers(sets.parameter_count, 1),
          attributes.eps,
          attributes.has_bias,
          attributes.centered,
          true};
}

void channel_moments_kernel(const KernelCall& call) {
  const Moments moments = moments_of(channel_sets(call.input(), call.output()), true);
  set_elements(call.output(0), moments.mean);
  Numbers deviations = moments.variance;
  Numbers residuals = elements_of(call.output(0));
  for (std::size_t set = 0; set < residuals.size(); ++set) {
    deviations[set] = std::sqrt(deviations[set]);
    residuals[set] = moments.mean[set] - residuals[set];
  }
  set_elements(call.output(1), deviations);
  set_elements(call.output(2), residuals);
}

template <Normalization (*describe)(const KernelCall&)>
void forward_kernel(const KernelCall& call) {
  const Normalization norm = describe(call);
  const Numbers bias = norm.has_bias ? elements_of(call.input(call.input_count() - 1)) : Numbers(norm.weight.size());
  Numbers result;
  for (std::size_t element = 0; element < norm.sets.x.size(); ++element) {
    const std::size_t parameter = norm.sets.parameter[element];
    result.push_back(norm.standard(element) * norm.weight[parameter] + bias[parameter]);
  }
  set_elements(call.output(), result);
}

template <Normalization (*describe)(const KernelCall&)>
void backward_kernel(const KernelCall& call) {
  const Normalization norm = describe(call);
  const Sets& sets = norm.sets;
  const Numbers grad = elements_of(call.input(call.input_count() - 1));
  const auto weighted = [&](std::size_t element) { return grad[element] * norm.weight[sets.parameter[element]]; };
  const Numbers shift = sets.means(weighted);
  const Numbers stretch = sets.means([&](std::size_t element) { return weighted(element) * norm.standard(element); });

  Numbers input_grad;
  Numbers weight_grad(sets.parameter_count);
  Numbers bias_grad(sets.parameter_count);
  for (std::size_t element = 0; element < grad.size(); ++element) {
    Number rest = weighted(element);
    if (norm.own_mean) rest -= shift[sets.set[element]];
    if (norm.own_variance) rest -= norm.standard(element) * stretch[sets.set[element]];
    input_grad.push_back(rest * norm.factor(element));
    weight_grad[sets.parameter[element]] += grad[element] * norm.standard(element);
    bias_grad[sets.parameter[element]] += grad[element];
  }
  set_elements(call.output(0), input_grad);
  set_elements(call.output(1), weight_grad);
  set_elements(call.output(2), bias_grad);
}

}  // namespace

void list_reference_normalization(KernelList& list) {
  add_kernels(list, "channel_moments", floating_dtypes, channel_moments_kernel);
  add_kernels(list, "channel_norm", floating_dtypes, forward_kernel<channel_normalization>);
  add_kernels(list, "channel_norm_backward", floating_dtypes, backward_kernel<channel_normalization>);
  add_kernels(list, "layer_norm", floating_dtypes, forward_kernel<layer_normalization>);
  add_kernels(list, "layer_norm_backward", floating_dtypes, backward_kernel<layer_normalization>);
}

}  // namespace tenslet::detail
