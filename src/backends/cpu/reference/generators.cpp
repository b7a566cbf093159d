// Ops whose results depend on no tensor's elements.

#include <cmath>
#include <numbers>

#include "backends/cpu/generate/counter.h"
#include "backends/cpu/generate/philox.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "base/dtype_dispatch.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// Sets each element from its position in row-major order.
template <class Compute>
void generate(const KernelCall& call, Compute compute) {
  std::uint64_t position = 0;
  for_each_index(call.output().shape, [&](const Shape& index) { write(call.output(), index, compute(position++)); });
}

void shape_kernel(const KernelCall& call) {
  generate(call, [&](std::uint64_t axis) { return call.input().shape[axis]; });
}

void arange_kernel(const KernelCall& call) {
  const Scalar start = call.attributes<ArangeAttributes>().start;
  const Scalar step = call.attributes<ArangeAttributes>().step;
  generate(call, [&](std::uint64_t position) -> Scalar {
    if (is_floating(start.dtype()) || is_floating(step.dtype()))
      return start.as<double>() + static_cast<double>(position) * step.as<double>();
    return static_cast<std::int64_t>(start.as<std::uint64_t>() + position * step.as<std::uint64_t>());
  });
}

template <class T>
T unit_at(const RandomAttributes& attributes, std::uint64_t position) {
  const std::uint64_t word = position * words_in<T>;
  return unit_interval<T>(&philox(attributes.seed, attributes.draw, word / 4).at(word % 4));
}

void uniform_kernel(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  const UniformRange range(attributes);
  generate(call, [&](std::uint64_t position) {
    return call.dtype() == DType::float64 ? range(unit_at<double>(attributes, position))
                                          : range(unit_at<float>(attributes, position));
  });
}

void normal_kernel(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  const auto unit = [&](std::uint64_t position) {
    return call.dtype() == DType::float64 ? unit_at<double>(attributes, position)
                                          : unit_at<float>(attributes, position);
  };
  generate(call, [&](std::uint64_t position) {
    const std::uint64_t pair = position - position % 2;
    const double radius = attributes.second.as<double>() * std::sqrt(-2 * std::log(1 - unit(pair)));
    const double angle = 2 * std::numbers::pi * unit(pair + 1);
    return attributes.first.as<double>() + radius * (position == pair ? std::cos(angle) : std::sin(angle));
  });
}

std::uint64_t integer_at(const RandomAttributes& attributes, std::uint64_t position, std::uint64_t largest) {
  return bounded(philox(attributes.seed, attributes.draw, position).data(), largest);
}

void integers_kernel(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  const auto least = attributes.first.as<std::uint64_t>();
  generate(call, [&](std::uint64_t position) {
    return least + integer_at(attributes, position, attributes.second.as<std::uint64_t>() - least);
  });
}

/// The inside-out Fisher-Yates shuffle. Each step depends on the last, so there is no SIMD form.
void permutation_kernel(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  visit_size(itemsize(call.dtype()), [&]<class T>() {
    T* const values = static_cast<T*>(call.output().data);
    for (std::uint64_t position = 0; position < static_cast<std::uint64_t>(attributes.shape[0]); ++position) {
      values[position] = static_cast<T>(position);
      std::swap(values[position], values[integer_at(attributes, position, position)]);
    }
  });
}

}  // namespace

void list_reference_generators(KernelList& list) {
  add_kernels(list, "shape", all_dtypes, shape_kernel);
  add_kernels(list, "arange", numeric_dtypes, arange_kernel);
  add_kernels(list, "uniform", floating_dtypes, uniform_kernel);
  add_kernels(list, "normal", floating_dtypes, normal_kernel);
  add_kernels(list, "integers", integer_dtypes, integers_kernel);
  add_kernels(list, "permutation", integer_dtypes, permutation_kernel);
}

}  // namespace tenslet::detail
