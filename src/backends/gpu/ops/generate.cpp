// Ops whose results depend on no tensor's elements, and dropout.

#include <vector>

#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "backends/gpu/ops/random.h"
#include "backends/gpu/ops/sort.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "base/uniform_bounds.h"
#include "layout/shape.h"
#include "tenslet/nn/dense_attributes.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::gpu {
namespace {

void shape(const GpuCall& call) {
  DeviceOperand element = call.output();
  element.shape[0] = 1;
  for (const std::int64_t extent : call.input().shape) {
    fill(element, extent);
    element = advanced(element, element.strides[0]);
  }
}

/// Fractional steps are defined in float64, so the host takes them for a device that lacks it.
void upload_arange(GpuBackend& gpu, const DeviceOperand& y, double start, double step) {
  const std::int64_t size = itemsize(y.dtype);
  std::vector<std::byte> elements(static_cast<std::size_t>(y.size() * size));
  for (std::int64_t index = 0; index < y.size(); ++index)
    Scalar(start + static_cast<double>(index) * step).store(y.dtype, elements.data() + index * size);
  gpu.upload(y.address, elements);
}

void arange(const GpuCall& call) {
  const auto& [start, step, count, dtype] = call.attributes<ArangeAttributes>();
  const bool is_fractional = is_floating(start.dtype()) || is_floating(step.dtype());
  if (is_fractional && !call.gpu().info().has_float64)
    return upload_arange(call.gpu(), call.output(), start.as<double>(), step.as<double>());
  const DType computed = is_fractional ? DType::float64 : DType::uint64;
  Launch launch(call.gpu(), "generate.cl", "arange");
  launch.output("y", call.output(), is_fractional ? DType::float64 : DType::int64).type("T", computed);
  launch.number("start", start, computed).number("step", step, computed).index("count", count).run_threads(count);
}

/// Runs a kernel in which a thread turns one block into floats.
void draw_floats(Launch& launch, const GpuCall& call) {
  const auto& attributes = call.attributes<RandomAttributes>();
  const DeviceOperand& y = call.output();
  const std::int64_t per_block = y.dtype == DType::float64 ? 2 : 4;
  add_draw(launch, call, 0, attributes.seed, attributes.draw).output("y", y).index("count", y.size());
  launch.index("is_aligned", is_aligned(y, per_block)).constant("PER_BLOCK", per_block);
  launch.run_threads(divide_up(y.size(), per_block));
}

void uniform(const GpuCall& call) {
  const auto& attributes = call.attributes<RandomAttributes>();
  const DType dtype = attributes.dtype;
  const auto low = attributes.first.as<double>();
  const auto high = attributes.second.as<double>();
  const auto [least, greatest] = uniform_bounds(dtype, low, high);
  Launch launch(call.gpu(), "generate.cl", "draw_uniform");
  launch.number("low", low, dtype).number("width", high - low, dtype);
  draw_floats(launch.number("least", least, dtype).number("greatest", greatest, dtype), call);
}

void normal(const GpuCall& call) {
  const auto& attributes = call.attributes<RandomAttributes>();
  Launch launch(call.gpu(), "generate.cl", "draw_normal");
  launch.number("mean", attributes.first, attributes.dtype).number("deviation", attributes.second, attributes.dtype);
  draw_floats(launch, call);
}

/// Element `i` is from `least` to `least + reach + i * growth`.
void draw_integers(const GpuCall& call, const DeviceOperand& y, std::uint64_t least, std::uint64_t reach,
                   std::int64_t growth) {
  const auto& attributes = call.attributes<RandomAttributes>();
  Launch launch(call.gpu(), "generate.cl", "draw_integers");
  add_draw(launch, call, 0, attributes.seed, attributes.draw).output("y", as_bits(y), DType::uint64);
  launch.number("least", least, DType::uint64).number("reach", reach, DType::uint64).index("growth", growth);
  launch.index("count", y.size()).run_threads(y.size());
}

void integers(const GpuCall& call) {
  const auto& attributes = call.attributes<RandomAttributes>();
  const auto least = attributes.first.as<std::uint64_t>();
  draw_integers(call, call.output(), least, attributes.second.as<std::uint64_t>() - least, 0);
}

void permutation(const GpuCall& call) {
  const std::int64_t count = call.output().size();
  const Temporary targets(call.gpu(), DType::uint32, {1, count});
  draw_integers(call, targets, 0, 0, 1);
  const SortedRows sorted(call.op(), targets);
  Launch launch(call.gpu(), "generate.cl", "permutation");
  launch.input("targets", targets).input("slots", sorted.keys).input("steps", sorted.positions);
  launch.output("y", as_bits(call.output()), DType::uint32).index("count", count).run_threads(count);
}

void dropout(const GpuCall& call) {
  const auto& attributes = call.attributes<DropoutAttributes>();
  const DeviceOperand& x = call.input();
  const DeviceOperand& y = call.output();
  Walk walk(y.shape, {y.strides, x.strides, row_major_strides(y.shape)});
  const std::int64_t pack = take_packs(walk.sort_by(0).merge(), 3, {&x, &y}, 8);
  Launch launch(call.gpu(), "generate.cl", "dropout");
  add_draw(launch, call, 1, attributes.seed, attributes.draw).input("x", x).output("y", y);
  launch.index("threshold", attributes.threshold()).number("scale", attributes.scale(), y.dtype);
  launch.walk("points", walk, {"y_at", "x_at", "position_of"}).constant("PACK", pack).run_threads(walk.count());
}

}  // namespace

KernelRows generating_kernels() {
  static constexpr std::array rows{KernelRow{"shape", shape},       KernelRow{"arange", arange},
                                   KernelRow{"uniform", uniform},   KernelRow{"normal", normal},
                                   KernelRow{"integers", integers}, KernelRow{"permutation", permutation},
                                   KernelRow{"dropout", dropout}};
  return rows;
}

}  // namespace tenslet::detail::gpu
