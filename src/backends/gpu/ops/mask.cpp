// nonzero and masked_select.

#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "base/fail.h"
#include "base/integer_math.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::gpu {
namespace {

/// As in kernels/mask.cl.
constexpr std::int64_t tile = std::int64_t{8} * default_group_size;
/// Enough to fill a large GPU, and few enough for each to add up the counts of those before it.
constexpr std::int64_t most_groups = 2048;

/// Runs `selection`, which has its outputs. `x` has the mask's shape.
void select_true(const GpuCall& call, Launch& selection, const DeviceOperand& mask, const DeviceOperand& x) {
  Walk walk(mask.shape, {mask.strides, x.strides});
  share_rank(walk.merge());
  const std::int64_t span = round_up(divide_up(mask.size(), most_groups), tile);
  const std::int64_t expected = call.attributes<CountAttributes>().count;
  const std::string message = text("{}: expected {{}} true elements in the mask, got {{}}", call.op());
  if (span == 0) fail<ArgumentError>("{}: expected {} true elements in the mask, got 0", call.op(), expected);
  const Temporary counts(call.gpu(), DType::int64, {divide_up(mask.size(), span)});
  const auto run = [&](Launch& launch) {
    launch.input("mask", mask).output("counts", counts).index("span", span);
    launch.walk("points", walk, {"mask_at", "x_at"}).run(counts.size());
  };
  if (counts.size() > 1) {
    Launch counting(call.gpu(), "mask.cl", "count_true");
    run(counting);
  }
  run(selection.index("expected", expected).fault({CheckRangeAttributes::Error::argument, message}));
}

void nonzero(const GpuCall& call) {
  const DeviceOperand& mask = call.input();
  const std::size_t rank = mask.shape.size();
  Launch launch(call.gpu(), "mask.cl", "select_true");
  for (std::size_t number = 0; number < rank; ++number) {
    const std::size_t axis = rank - 1 - number;
    launch.output(Name("y")[number], call.output(axis)).divisor(Name("extent")[number], mask.shape[axis]);
  }
  select_true(call, launch.code(each_of(rank)), mask, mask);
}

void masked_select(const GpuCall& call) {
  Launch launch(call.gpu(), "mask.cl", "select_true");
  launch.input("x", as_bits(call.input(0))).output("y", as_bits(call.output()));
  select_true(call, launch, call.input(1), call.input(0));
}

}  // namespace

KernelRows mask_kernels() {
  static constexpr std::array rows{KernelRow{"nonzero", nonzero}, KernelRow{"masked_select", masked_select}};
  return rows;
}

}  // namespace tenslet::detail::gpu
