// sgd_step, adam_step and clip_by_norm, each of which updates many tensors in a launch.

#include <algorithm>
#include <cmath>
#include <list>
#include <set>

#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "backends/gpu/ops/tensor_table.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/integer_math.h"
#include "layout/shape.h"
#include "tenslet/optim_attributes.h"

namespace tenslet::detail::gpu {
namespace {

/// As in kernels/optimizer_steps.cl.
constexpr std::int64_t pack = 4;
/// The packs for each thread, which share the cost of finding their row.
constexpr std::int64_t passes = 2;

/// A tensor of an update. One that is only read has no `to`.
struct Updated {
  const DeviceOperand* from;
  const DeviceOperand* to = nullptr;
};

/// The kernels work in place, on tensors without gaps that share a memory order. Any other is copied.
class Updates {
 public:
  Updates(GpuBackend& gpu, Name kernel, DType dtype, std::size_t tensors, FunctionRef<void(Launch&)> declare)
      : gpu_(gpu), table_(gpu, "optimizer_steps.cl", kernel, [=](Launch& launch) {
          launch.type("T", dtype).constant("TENSORS", static_cast<std::int64_t>(tensors)).constant("PASSES", passes);
          declare(launch);
        }) {}

  /// The first tensor is written, and sets the order. A complex number counts as two elements.
  void add(std::span<const Updated> tensors) {
    const DeviceOperand& first = *tensors[0].to;
    if (first.size() == 0) return;
    const Strides order = dense_strides(first.shape, first.strides);
    SmallVector<DeviceAddress, 5> places;
    bool has_packs = true;
    for (const Updated& tensor : tensors) {
      const DeviceOperand& ready = in_order(tensor, order);
      places.push_back(ready.address);
      has_packs = has_packs && is_aligned(ready, pack);
    }
    const std::int64_t count = first.size() * (is_complex(first.dtype) ? 2 : 1);
    table_.add(divide_up(count, pack * passes * default_group_size), places, {count, has_packs});
  }

  void flush() {
    table_.flush();
    for (const Staged& staged : staged_) {
      if (staged.destination != nullptr) copy(*staged.destination, staged.memory);
    }
    staged_.clear();
  }

 private:
  struct Staged {
    Staged(GpuBackend& gpu, const Updated& tensor)
        : memory(gpu, tensor.from->dtype, tensor.from->shape), destination(tensor.to) {}

    Temporary memory;
    const DeviceOperand* destination;
  };

  const DeviceOperand& in_order(const Updated& tensor, const Strides& order) {
    const DeviceOperand& own = tensor.to != nullptr ? *tensor.to : *tensor.from;
    if (!own.is_by_value() && same_steps(own.shape, own.strides, order)) {
      if (!same_place(own, *tensor.from)) copy(own, *tensor.from);
      return own;
    }
    Temporary& memory = staged_.emplace_back(gpu_, tensor).memory;
    memory.strides = order;
    copy(memory, *tensor.from);
    return memory;
  }

  GpuBackend& gpu_;
  TensorTable table_;
  std::list<Staged> staged_;
};

/// `step` stands in for a step that is not an input. `declare` adds the method's own numbers.
template <class Settings>
void run_step(const GpuCall& call, Name kernel, std::int64_t step, FunctionRef<void(Launch&)> declare) {
  const auto& settings = call.attributes<Settings>();
  const std::size_t width = 2 + settings.state_count();
  const std::size_t count = call.input_count() - settings.inputs.count();
  double lr = settings.lr;
  const auto declare_all = [&](Launch& launch) {
    launch.input("lr", settings.inputs.lr ? call.input(count) : DeviceOperand{{{DType::float64}, &lr}},
                 computed_dtype(call.dtype()));
    launch.input("step",
                 settings.inputs.step ? call.input(call.input_count() - 1) : DeviceOperand{{{DType::int64}, &step}});
    launch.constant("CHECKS_STEP", settings.inputs.step).number("direction", settings.maximize ? -1 : 1, call.dtype());
    if (settings.inputs.step) {
      launch.fault(
          {CheckRangeAttributes::Error::argument, text("{}: expected a step of at least 1, got {{}}", call.op())});
    } else {
      launch.heed_faults();
    }
    declare(launch);
  };
  Updates updates(call.gpu(), kernel, call.dtype(), width, declare_all);
  for (std::size_t in = 0, out = 0; in < count; in += width, out += width - 1) {
    SmallVector<Updated, 5> tensors{{&call.input(in), &call.output(out)}, {&call.input(in + 1)}};
    for (std::size_t slot = 2; slot < width; ++slot)
      tensors.push_back({&call.input(in + slot), &call.output(out + slot - 1)});
    updates.add(tensors);
  }
  updates.flush();
}

void sgd_step(const GpuCall& call) {
  const auto& sgd = call.attributes<SgdStepAttributes>();
  const DType dtype = call.dtype();
  run_step<SgdStepAttributes>(call, "sgd_step", sgd.first ? 1 : 2, [&](Launch& launch) {
    launch.number("decay", sgd.weight_decay, dtype).number("momentum", sgd.momentum, dtype);
    launch.number("undamped", 1 - sgd.dampening, dtype).index("nesterov", sgd.nesterov);
  });
}

void adam_step(const GpuCall& call) {
  const auto& adam = call.attributes<AdamStepAttributes>();
  const DType dtype = call.dtype();
  run_step<AdamStepAttributes>(call, "adam_step", adam.step, [&](Launch& launch) {
    launch.number("decay", adam.decoupled_weight_decay ? 0 : adam.weight_decay, dtype);
    launch.number("decoupled_decay", adam.decoupled_weight_decay ? adam.weight_decay : 0, dtype);
    launch.number("beta1", adam.beta1, dtype).number("beta2", adam.beta2, dtype).number("eps", adam.eps, dtype);
    launch.number("mean_rate", 1 - adam.beta1, dtype).number("square_rate", 1 - adam.beta2, dtype);
    launch.number("log_beta1", std::log(adam.beta1), dtype).number("log_beta2", std::log(adam.beta2), dtype);
  });
}

void clip_by_norm(const GpuCall& call) {
  const DeviceOperand& norm = call.input(call.output_count());
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const DType computed = norm.dtype == DType::float64 && !norm.is_by_value() ? norm.dtype : computed_dtype(dtype);
    const auto declare = [&](Launch& launch) {
      launch.input("norm", norm, computed).number("margin", 1e-6, computed);
      launch.number("max_norm", call.attributes<ClipByNormAttributes>().max_norm, computed);
    };
    Updates updates(call.gpu(), "clip_by_norm", dtype, 1, declare);
    std::set<std::pair<MemoryHandle, std::int64_t>> seen;
    for (std::size_t index = 0; index < call.output_count(); ++index) {
      const DeviceOperand& gradient = call.output(index);
      if (real_dtype(gradient.dtype) != dtype) continue;
      // A gradient that is listed twice must not race with itself.
      if (!seen.emplace(gradient.address.handle, gradient.address.offset).second) updates.flush();
      updates.add(std::array{Updated{&call.input(index), &gradient}});
    }
    updates.flush();
  }
}

}  // namespace

KernelRows optimizer_kernels() {
  static constexpr std::array rows{KernelRow{"sgd_step", sgd_step}, KernelRow{"adam_step", adam_step},
                                   KernelRow{"clip_by_norm", clip_by_norm}};
  return rows;
}

}  // namespace tenslet::detail::gpu
