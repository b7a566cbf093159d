#include "backends/cpu/elementwise/chain.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/reference/elements.h"
#include "backends/cpu/reference/row_kernels.h"
#include "base/chain_attributes.h"

namespace tenslet::detail {
namespace {

Scalar rounded(const Scalar& value, DType dtype) {
  alignas(8) std::byte element[largest_itemsize];
  value.store(dtype, element);
  return Scalar::load(dtype, element);
}

Scalar evaluate(const ChainStep& step, const RowKernel& kernel, const std::vector<Scalar>& values) {
  alignas(8) std::byte elements[4][largest_itemsize];
  const void* const inputs[] = {elements[0], elements[1], elements[2]};
  for (std::size_t input = 0; input < step.operands.size(); ++input) {
    const Scalar& value = values[step.operands[input]];
    // Promotion rounds an integer to 16 bits, though the kernel computes in float32.
    (is_integer(value.dtype()) ? rounded(value, step.kernel_dtype) : value)
        .store(kernel.input_lane(input), elements[input]);
  }
  kernel.function(elements[3], inputs, 1, step.parameter);
  return Scalar::load(kernel.output_lane, elements[3]);
}

/// The reference kernel of a step, or null if the step is a copy.
const RowKernel* kernel_of(const ChainStep& step) {
  const auto found = std::ranges::find_if(reference_row_kernels(), [&](const RowKernel& kernel) {
    return kernel.dtype == step.kernel_dtype && kernel.op == step.op;
  });
  return found == reference_row_kernels().end() ? nullptr : &*found;
}

void chain_kernel(const KernelCall& call) {
  const std::vector<ChainStep>& steps = call.attributes<ChainAttributes>().steps;
  std::vector<const RowKernel*> kernels(steps.size());
  std::ranges::transform(steps, kernels.begin(), kernel_of);
  std::vector<Scalar> values;
  for_each_index(call.output().shape, [&](const Shape& index) {
    values.clear();
    for (std::size_t input = 0; input < call.input_count(); ++input) values.push_back(read(call.input(input), index));
    for (std::size_t position = 0; position < steps.size(); ++position) {
      const ChainStep& step = steps[position];
      const RowKernel* const kernel = kernels[position];
      const Scalar result = kernel == nullptr ? values[step.operands[0]] : evaluate(step, *kernel, values);
      values.push_back(rounded(result, step.dtype));
    }
    write(call.output(), index, values.back());
  });
}

}  // namespace

void list_reference_chain(KernelList& list) { add_kernels(list, "elementwise_chain", all_dtypes, chain_kernel); }

}  // namespace tenslet::detail
