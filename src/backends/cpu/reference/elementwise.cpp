#include <deque>

#include "backends/cpu/elementwise/arithmetic_functors.h"
#include "backends/cpu/elementwise/comparison_functors.h"
#include "backends/cpu/elementwise/complex_functors.h"
#include "backends/cpu/elementwise/math_functors.h"
#include "backends/cpu/elementwise/unary_functors.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "backends/cpu/reference/row_kernels.h"
#include "base/immortal.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// A row kernel that computes a single element.
template <class F, class T>
struct OneElement {
  static void run(void* output, const void* const* inputs, std::int64_t /*count*/, double parameter) {
    *static_cast<InMemory<ResultOf<F, T>>*>(output) =
        evaluate_at<F, T>(inputs, 0, parameter, std::make_index_sequence<F::arity>());
  }
};

void elementwise_kernel(const KernelCall& call) {
  const auto& kernel = *static_cast<const RowKernel*>(call.kernel_data());
  const double parameter = kernel.has_parameter ? call.attributes<ParameterAttributes>().value : 0;
  for_each_index(call.output().shape, [&](const Shape& index) {
    alignas(8) std::byte elements[4][largest_itemsize];
    const void* const inputs[] = {elements[0], elements[1], elements[2]};
    for (std::size_t input = 0; input < call.input_count(); ++input)
      read(call.input(input), index).store(kernel.input_lane(input), elements[input]);
    kernel.function(elements[3], inputs, 1, parameter);
    write(call.output(), index, Scalar::load(kernel.output_lane, elements[3]));
  });
}

}  // namespace

const std::deque<RowKernel>& reference_row_kernels() {
  return immortal([] {
    std::deque<RowKernel> kernels;
    const auto add = [&](const RowKernel& kernel) { kernels.push_back(kernel); };
    for_each_row_kernel<OneElement>(functors::UnaryFunctors(), add);
    for_each_row_kernel<OneElement>(functors::ArithmeticFunctors(), add);
    for_each_row_kernel<OneElement>(functors::DivisionFunctors(), add);
    for_each_row_kernel<OneElement>(functors::ComparisonFunctors(), add);
    for_each_row_kernel<OneElement>(functors::MathFunctors(), add);
    for_each_row_kernel<OneElement>(functors::ComplexFunctors(), add);
    for_each_row_kernel<OneElement>(functors::ComplexMathFunctors(), add);
    return kernels;
  });
}

void list_reference_elementwise(KernelList& list) {
  for (const RowKernel& kernel : reference_row_kernels())
    list.push_back({kernel.op, kernel.dtype, elementwise_kernel, &kernel});
}

}  // namespace tenslet::detail
