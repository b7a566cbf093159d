// Softmax and cross-entropy.

#include "backends/gpu/ops/folds.h"
#include "backends/gpu/ops/kernel_table.h"
#include "base/dtype_dispatch.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/nn/dense_attributes.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::gpu {
namespace {

using Role = LineOperand::Role;
using Split = LineOptions::Split;

/// Runs a kernel of softmax.cl along an axis of the first operand. Lines that are few and long are measured beforehand.
void run_along(const GpuCall& call, std::size_t axis, Name kernel, LineOperands operands,
               FunctionRef<void(Launch&)> add_arguments) {
  const Folding folding{Fold::exponentials, operands[0].dtype};
  const AxisMask mask = AxisMask().set(axis);
  const auto run = [&](const Lines& lines, bool is_split) {
    Launch launch = launch_for(lines, folding, "softmax.cl", kernel);
    add_arguments(launch);
    lines.run(launch.constant("IS_SPLIT", is_split));
  };
  if (const Lines lines(call.gpu(), operands, mask, {.holds = true}); lines.parts() == 1) return run(lines, false);

  Shape shape = call.input().shape;
  shape[axis] = 1;
  const Temporary greatests(call.gpu(), folding.dtype, shape);
  const Temporary totals(call.gpu(), folding.dtype, shape);
  fold(call.input(), mask, folding, std::array<DeviceOperand, 2>{greatests, totals});
  operands.push_back({&named<"greatests">, greatests, folding.dtype});
  operands.push_back({&named<"totals">, totals, folding.dtype});
  run(Lines(call.gpu(), std::move(operands), mask, {.split = Split::nothing}), true);
}

template <bool is_logarithm>
void softmax(const GpuCall& call) {
  const DType dtype = computed_dtype(call.dtype());
  run_along(call, normalize_axis(call.op(), call.attributes<AxisAttributes>().axis, call.input().shape.size()),
            "softmax", {{&named<"x">, call.input(), dtype}, {&named<"y">, call.output(), dtype, Role::output}},
            [](Launch& launch) { launch.constant("IS_LOGARITHM", is_logarithm); });
}

template <bool is_backward>
void cross_entropy(const GpuCall& call) {
  const DeviceOperand& logits = call.input();
  const DType dtype = computed_dtype(logits.dtype);
  const auto as_matrix = [](const DeviceOperand& operand) { return with_axes_restored(operand, AxisMask().set(1), 2); };
  LineOperands operands{{&named<"x">, logits, dtype},
                        {&named<"classes">, as_matrix(call.input(1)), DType::int64},
                        {&named<"y">, as_matrix(call.output()), dtype, Role::output}};
  if (is_backward) operands.push_back({&named<"gradient">, as_matrix(call.input(2)), dtype});
  run_along(call, 1, is_backward ? Name("cross_entropy_backward") : Name("cross_entropy"), std::move(operands),
            [&](Launch& launch) {
              static const Fault bad_class{.message = "cross_entropy: class {} is out of range for {} classes"};
              launch.number("ignored", call.attributes<CrossEntropyAttributes>().ignore_index, DType::int64);
              launch.index("class_count", logits.shape[1]).index("class_step", logits.strides[1]).fault(bad_class);
            });
}

}  // namespace

KernelRows softmax_kernels() {
  static constexpr std::array rows{KernelRow{"softmax", softmax<false>}, KernelRow{"log_softmax", softmax<true>},
                                   KernelRow{"cross_entropy", cross_entropy<false>},
                                   KernelRow{"cross_entropy_backward", cross_entropy<true>}};
  return rows;
}

}  // namespace tenslet::detail::gpu
