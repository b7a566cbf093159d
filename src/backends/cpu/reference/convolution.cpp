#include <algorithm>
#include <vector>

#include "backends/cpu/products/conv/conv_kernels.h"
#include "backends/cpu/reference/elements.h"
#include "tenslet/nn/convolution_attributes.h"

namespace tenslet::detail {
namespace {

/// Calls `visit(x, w, y)` with the three indices of every term `y += w * x` of a convolution.
template <class Visit>
void for_each_term(const ConvAttributes& attributes, const Shape& input, const Shape& weight, const Shape& output,
                   Visit visit) {
  const Shape window(weight.begin() + 1, weight.end());
  for_each_index(output, [&](const Shape& y) {
    Shape x = y;
    Shape w = y;
    w[0] = y[1];
    for_each_index(window, [&](const Shape& tap) {
      std::ranges::copy(tap, w.begin() + 1);
      x[1] = y[1] / (weight[0] / attributes.groups) * weight[1] + w[1];
      for (std::size_t axis = 2; axis < y.size(); ++axis) {
        x[axis] = y[axis] * attributes.stride[axis - 2] + w[axis] * attributes.dilation[axis - 2] -
                  attributes.padding_before[axis - 2];
        if (x[axis] < 0 || x[axis] >= input[axis]) return;
      }
      visit(x, w, y);
    });
  });
}

/// A sum in extended precision for each element of an output.
class Sums {
 public:
  explicit Sums(const RawTensor& output) : output_(output), sums_(static_cast<std::size_t>(output.size())) {}

  void add(const Shape& index, const Scalar& value, const Scalar& factor = 1) {
    sums_[position(index)] += static_cast<long double>(value.as<double>()) * factor.as<double>();
  }

  void store() const {
    for_each_index(output_.shape,
                   [&](const Shape& index) { write(output_, index, static_cast<double>(sums_[position(index)])); });
  }

 private:
  std::size_t position(const Shape& index) const {
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) flat = flat * output_.shape[axis] + index[axis];
    return static_cast<std::size_t>(flat);
  }

  const RawTensor& output_;
  std::vector<long double> sums_;
};

template <bool transposed>
void convolution_kernel(const KernelCall& call) {
  const RawTensor& input = call.input(0);
  const RawTensor& weight = call.input(1);
  const Shape& shape = call.output().shape;
  Sums sums(call.output());
  if (call.input_count() == 3)
    for_each_index(shape, [&](const Shape& index) { sums.add(index, read(call.input(2), {index[1]})); });
  for_each_term(call.attributes<ConvAttributes>(), transposed ? shape : input.shape, weight.shape,
                transposed ? input.shape : shape, [&](const Shape& x, const Shape& w, const Shape& y) {
                  sums.add(transposed ? x : y, read(weight, w), read(input, transposed ? y : x));
                });
  sums.store();
}

void weight_gradient_by_terms(const KernelCall& call) {
  const RawTensor& input = call.input(0);
  const RawTensor& grad = call.input(1);
  Sums sums(call.output());
  for_each_term(call.attributes<ConvWeightGradientAttributes>().convolution, input.shape, call.output().shape,
                grad.shape,
                [&](const Shape& x, const Shape& w, const Shape& y) { sums.add(w, read(input, x), read(grad, y)); });
  sums.store();
  if (call.output_count() == 1) return;
  Sums bias(call.output(1));
  for_each_index(grad.shape, [&](const Shape& y) { bias.add({y[1]}, read(grad, y)); });
  bias.store();
}

}  // namespace

void list_reference_convolution(KernelList& list) {
  add_kernels(list, "conv", floating_dtypes, convolution_kernel<false>);
  add_kernels(list, "conv_transpose", floating_dtypes, convolution_kernel<true>);
  add_kernels(list, "conv_weight_gradient", floating_dtypes, weight_gradient_by_terms);
}

}  // namespace tenslet::detail
