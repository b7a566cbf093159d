#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/immortal.h"
#include "compile/passes/passes.h"
#include "core/backend.h"
#include "core/call.h"
#include "core/trace.h"
#include "tenslet/creation.h"

namespace tenslet::testing {

/// A simulated GPU, for one thread. Its handles are small numbers, its work runs only at a wait, and it has no float64.
/// Inside its queue it runs the CPU's kernels, so its results have the CPU's bits.
class QueuedBackend final : public detail::Backend {
 public:
  struct Counts {
    int waits = 0;
    int uploads = 0;
    int downloads = 0;
    int kernels_run = 0;
  };

  /// Two of them join on first use, as "opencl:0" and "opencl:1".
  static QueuedBackend& get(std::size_t index = 0) {
    auto& both = detail::immortal([] { return std::array<QueuedBackend, 2>(); });
    detail::once([&] {
      for (QueuedBackend& backend : both) backend.device_ = detail::add_backend(Target::opencl, backend);
    });
    return both.at(index);
  }

  Device device() const { return device_; }
  std::size_t allocations() const { return blocks_.size(); }

  std::string name() const override { return "queued"; }
  bool supports(DType dtype) const override { return detail::real_dtype(dtype) != DType::float64; }

  detail::MemoryHandle allocate(std::int64_t bytes) override {
    if (bytes > capacity) throw std::bad_alloc();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): dereferencing it is meant to crash.
    auto* const handle = reinterpret_cast<detail::MemoryHandle>(++last_handle_);
    // Memory that is read before it is written shows as NaN, or as -1.
    blocks_[handle] = std::make_shared<Block>(static_cast<std::size_t>(bytes), std::byte{0xFF});
    return handle;
  }

  void free(detail::MemoryHandle memory, std::int64_t /*bytes*/) noexcept override { blocks_.erase(memory); }

  void upload(detail::DeviceAddress destination, std::span<const std::byte> source) override {
    ++counts.uploads;
    queue_.emplace_back(
        [block = blocks_.at(destination.handle), destination, bytes = Block(source.begin(), source.end())] {
          std::ranges::copy(bytes, block->begin() + destination.offset);
        });
  }

  void download(std::span<std::byte> destination, detail::DeviceAddress source) override {
    synchronize();
    ++counts.downloads;
    std::copy_n(blocks_.at(source.handle)->begin() + source.offset, destination.size(), destination.begin());
  }

  void synchronize() override {
    ++counts.waits;
    const detail::Untraced untraced;
    std::exception_ptr fault;
    for (const auto& work : std::exchange(queue_, {})) {
      try {
        work();
      } catch (const Error&) {
        if (!fault) fault = std::current_exception();
      }
    }
    if (fault) std::rethrow_exception(fault);
  }

  void register_kernels(KernelRegistry& registry, const OpDef& op) override {
    if (std::ranges::count(ops_without_kernels, op.name) > 0) return;
    for (const DType dtype : all_dtypes) {
      if (!supports(dtype) || registry.find(op.name, Target::cpu, dtype).empty()) continue;
      registry.add({.op = std::string(op.name),
                    .target = Target::opencl,
                    .dtype = dtype,
                    .alias = "reference",
                    .function = launch,
                    .data = &op,
                    .converts_inputs = true});
    }
  }

  void lower(detail::graph::Graph& graph) override {
    detail::graph::run_passes(graph, {detail::graph::isolate_outputs});
  }

  Counts counts;

 private:
  using Block = std::vector<std::byte>;

  static constexpr std::int64_t capacity = std::int64_t{1} << 28U;
  static constexpr std::array<std::string_view, 4> ops_without_kernels{"det", "pow", "scatter", "sgd_step"};

  /// A CPU tensor over the operand's memory, which it keeps alive until the work has run.
  Tensor host_tensor(const RawTensor& raw) const {
    const auto& operand = detail::DeviceOperand::of(raw);
    if (operand.is_by_value()) return borrow(raw.data, raw.dtype, {}).copy().broadcast_to(raw.shape);
    const std::shared_ptr<Block>& block = blocks_.at(operand.address.handle);
    return borrow(block->data() + operand.address.offset, raw.dtype, raw.shape,
                  {.strides = raw.strides, .owner = block});
  }

  static void launch(const KernelCall& call) {
    auto& self = static_cast<QueuedBackend&>(*detail::DeviceOperand::of(call.output()).backend);
    TensorList inputs;
    TensorList outputs;
    for (std::size_t index = 0; index < call.input_count(); ++index)
      inputs.push_back(self.host_tensor(call.input(index)));
    for (std::size_t index = 0; index < call.output_count(); ++index)
      outputs.push_back(self.host_tensor(call.output(index)));
    const auto* const op = static_cast<const OpDef*>(call.kernel_data());
    self.queue_.emplace_back([&self, op, attributes = detail::DeviceCall::of(call).all_attributes, inputs, outputs] {
      ++self.counts.kernels_run;
      detail::Call(*op, attributes, inputs).run(outputs);
    });
  }

  Device device_;
  std::uintptr_t last_handle_ = 0;
  std::unordered_map<detail::MemoryHandle, std::shared_ptr<Block>> blocks_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace tenslet::testing
