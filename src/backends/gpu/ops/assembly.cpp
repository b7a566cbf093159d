// concat and pad.

#include <numeric>

#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "backends/gpu/ops/tensor_table.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::gpu {
namespace {

/// A copy of contiguous rows. Its lengths count bytes.
struct MatrixCopy {
  std::array<DeviceAddress, 2> ends;
  std::int64_t bytes;
  std::int64_t width;
  std::int64_t source_pitch;
  std::int64_t destination_pitch;
};

std::optional<MatrixCopy> as_matrix_copy(const DeviceOperand& destination, const DeviceOperand& source) {
  const std::int64_t size = itemsize(source.dtype);
  // The kernel counts in 32 bits.
  if (source.is_by_value() || source.dtype != destination.dtype || source.size() * size > INT32_MAX)
    return std::nullopt;
  Walk walk(source.shape, {source.strides, destination.strides});
  walk.sort_by(1).merge().pad_to(1);
  const bool has_rows = walk.axes[0].strides[0] == 1 && walk.axes[0].strides[1] == 1;
  if (walk.axes.size() > (has_rows ? 2 : 1)) return std::nullopt;
  const WalkAxis& rows = walk.pad_to(2).axes[has_rows ? 1 : 0];
  return MatrixCopy{{source.address, destination.address},
                    source.size() * size,
                    has_rows ? walk.axes[0].extent * size : size,
                    rows.strides[0] * size,
                    rows.strides[1] * size};
}

void copy_matrices(GpuBackend& gpu, std::span<const MatrixCopy> copies) {
  constexpr std::int64_t repeat = 4;
  std::int64_t unit = 16;
  for (const MatrixCopy& matrix : copies) {
    for (const std::int64_t bytes : {matrix.width, matrix.source_pitch, matrix.destination_pitch})
      unit = std::gcd(unit, bytes);
    for (const DeviceAddress end : matrix.ends) {
      while (!is_aligned({{{DType::uint8}}, &gpu, end}, unit)) unit /= 2;
    }
  }
  const DType word = unit >= 4 ? DType::uint32 : unit == 2 ? DType::uint16 : DType::uint8;
  TensorTable table(gpu, "assembly.cl", "copy_matrices", [=](Launch& launch) {
    launch.type("T", word).constant("UNIT_BYTES", unit).constant("REPEAT", repeat);
  });
  for (const auto& [ends, bytes, width, source_pitch, destination_pitch] : copies) {
    table.add(divide_up(bytes / unit, repeat * default_group_size), ends,
              {bytes / unit, width / unit, source_pitch / unit, destination_pitch / unit});
  }
  table.flush();
}

void concat(const GpuCall& call) {
  DeviceOperand part = call.output();
  const std::size_t axis = normalize_axis(call.op(), call.attributes<AxisAttributes>().axis, part.shape.size());
  SmallVector<MatrixCopy, 8> copies;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    const DeviceOperand& input = call.input(index);
    if (input.size() == 0) continue;
    part.shape[axis] = input.shape[axis];
    if (const std::optional<MatrixCopy> matrix = as_matrix_copy(part, input)) {
      copies.push_back(*matrix);
    } else {
      copy(part, input);
    }
    part = advanced(part, part.shape[axis] * part.strides[axis]);
  }
  copy_matrices(call.gpu(), copies);
}

std::int64_t period_of(PadMode mode, std::int64_t extent) {
  return mode == PadMode::wrap ? extent : mode == PadMode::reflect ? 2 * (extent - 1) : 0;
}

void pad(const GpuCall& call) {
  const auto& attributes = call.attributes<PadAttributes>();
  const DeviceOperand& x = call.input();
  const DeviceOperand& y = call.output();
  if (x.size() == 0) return fill(y, attributes.value);

  Launch launch(call.gpu(), "assembly.cl", "pad");
  SmallVector<Strides, 4> strides{y.strides, x.strides};
  SmallVector<Name, 4> offsets{"y_at", "x_at"};
  std::int64_t most = 16 / itemsize(x.dtype);
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] == y.shape[axis]) continue;
    const std::size_t number = offsets.size() - 2;
    launch.index(Name("before")[number], attributes.before[axis]).index(Name("extent")[number], x.shape[axis]);
    launch.index(Name("period")[number], period_of(attributes.mode, x.shape[axis]));
    launch.index(Name("step")[number], x.strides[axis]);
    most = std::gcd(most, x.strides[axis]);
    strides[1][axis] = 0;
    strides.emplace_back().resize(x.shape.size());
    strides.back()[axis] = 1;
    offsets.push_back(Name("position")[number]);
  }
  Walk walk(y.shape, strides);
  const std::int64_t pack = take_packs(walk.sort_by(0).merge(), 2, {&x, &y}, most);
  const std::int64_t repeat = repeat_for(walk);

  alignas(8) std::array<std::byte, largest_itemsize> filling{};
  attributes.value.store(x.dtype, filling.data());
  launch.input("x", as_bits(x)).input("filling", as_bits({{{x.dtype}, filling.data()}})).output("y", as_bits(y));
  launch.walk("points", walk, offsets).code(each_of(offsets.size() - 2));
  launch.constant("IS_CONSTANT", attributes.mode == PadMode::constant).constant("PACK", pack);
  launch.constant("REPEAT", repeat).run_threads(divide_up(walk.count(), repeat));
}

}  // namespace

KernelRows assembly_kernels() {
  static constexpr std::array rows{KernelRow{.op = "concat", .function = concat, .converts_inputs = true},
                                   KernelRow{"pad", pad}};
  return rows;
}

}  // namespace tenslet::detail::gpu
