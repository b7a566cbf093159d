#include "backends/gpu/ops/formula.h"
#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "base/fail.h"

namespace tenslet::detail::gpu {
namespace {

/// For a chain that no pass has made.
const Code& checked_formula(const GpuCall& call, std::span<const ChainStep> steps) {
  for (const ChainStep& step : steps) {
    if (step.op != "copy" && find_elementwise_op(step.op, step.kernel_dtype) == nullptr)
      fail<DTypeError>("{}: {} has no kernel for {} of {}", call.op(), call.gpu().name(), step.op, step.kernel_dtype);
  }
  SmallVector<DType, 8> dtypes;
  for (std::size_t index = 0; index < call.input_count(); ++index) dtypes.push_back(call.input(index).dtype);
  return chain_formula(steps, dtypes);
}

void run_chain(const GpuCall& call) {
  const auto& chain = call.attributes<ChainAttributes>();
  const Code& formula =
      chain.generated != nullptr ? *static_cast<const Code*>(chain.generated) : checked_formula(call, chain.steps);
  SmallVector<MapInput, 8> inputs;
  for (std::size_t index = 0; index < call.input_count(); ++index)
    inputs.push_back({&call.input(index), call.input(index).dtype});
  SmallVector<MapParameter, 4> parameters;
  for (const ChainStep& step : chain.steps) {
    const ElementwiseOp* const op = find_elementwise_op(step.op, step.kernel_dtype);
    if (op != nullptr && has_parameter(*op)) parameters.push_back({step.parameter, step.kernel_dtype});
  }
  map(formula, inputs, parameters, call.output(), call.output().dtype);
}

constexpr std::array rows{KernelRow{.op = "elementwise_chain", .function = run_chain, .converts_inputs = true}};

}  // namespace

KernelRows chain_kernels() { return rows; }

}  // namespace tenslet::detail::gpu
