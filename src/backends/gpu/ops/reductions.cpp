// Reductions and scans.

#include <cmath>

#include "backends/gpu/ops/folds.h"
#include "backends/gpu/ops/kernel_table.h"
#include "base/dtype_dispatch.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::gpu {
namespace {

/// The result's dtype, except that float32 would round wide integers before their differences are taken.
DType arithmetic_dtype(const GpuCall& call) {
  const DType input = call.input().dtype;
  const DType result = computed_dtype(call.output().dtype);
  const bool is_rounded = is_integer(input) && itemsize(input) > 2 && is_floating(result);
  return is_rounded && call.gpu().supports(DType::float64) ? DType::float64 : result;
}

template <Fold kind, bool averages = false>
void reduce(const GpuCall& call) {
  const auto& attributes = call.attributes<ReduceAttributes>();
  const DeviceOperand& x = call.input();
  const AxisMask mask = axis_mask(call.op(), attributes.axes, x.shape.size());
  const bool has_position = kind == Fold::greatest_position || kind == Fold::least_position;
  Folding folding{kind, has_position ? computed_dtype(x.dtype) : arithmetic_dtype(call)};
  if (averages) {
    const double freedom =
        static_cast<double>(masked_size(x.shape, mask)) - (kind == Fold::sum ? 0 : attributes.correction);
    folding.divisor = freedom > 0 ? freedom : NAN;
  }
  const DeviceOperand result = with_axes_restored(call.output(), mask, x.shape.size());
  fold(x, mask, folding, {&result, 1});
}

template <Fold kind>
void scan(const GpuCall& call) {
  const DeviceOperand& x = call.input();
  const std::size_t axis = normalize_axis(call.op(), call.attributes<AxisAttributes>().axis, x.shape.size());
  const Folding folding{kind, arithmetic_dtype(call)};
  // A thread's values are neighbours, and eight floats are the least that memory moves.
  const Lines lines(
      call.gpu(),
      {{&named<"x">, x, folding.dtype}, {&named<"y">, call.output(), folding.dtype, LineOperand::Role::output}},
      AxisMask().set(axis), {.is_ordered = true, .batch_values = 8});
  std::optional<Partials> totals;
  const auto run = [&](Name kernel) {
    Launch launch = launch_for(lines, folding, "scan.cl", kernel);
    if (totals) totals->add_to(launch);
    lines.run(launch.index("rounds", lines.rounds()).constant("IS_SPLIT", totals.has_value()));
  };
  if (lines.parts() > 1) {
    totals.emplace(call.gpu(), lines);
    run("scan_totals");
  }
  run("scan");
}

}  // namespace

KernelRows reduction_kernels() {
  static constexpr std::array rows{KernelRow{"sum", reduce<Fold::sum>},
                                   KernelRow{"prod", reduce<Fold::product>},
                                   KernelRow{"mean", reduce<Fold::sum, true>},
                                   KernelRow{"var", reduce<Fold::variance, true>},
                                   KernelRow{"std", reduce<Fold::deviation, true>},
                                   KernelRow{"vector_norm", reduce<Fold::norm>},
                                   KernelRow{"max", reduce<Fold::greatest>},
                                   KernelRow{"min", reduce<Fold::least>},
                                   KernelRow{"argmax", reduce<Fold::greatest_position>},
                                   KernelRow{"argmin", reduce<Fold::least_position>},
                                   KernelRow{"any", reduce<Fold::greatest>},
                                   KernelRow{"all", reduce<Fold::least>},
                                   KernelRow{"cumulative_sum", scan<Fold::sum>},
                                   KernelRow{"cumulative_prod", scan<Fold::product>}};
  return rows;
}

}  // namespace tenslet::detail::gpu
