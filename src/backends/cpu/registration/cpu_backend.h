#pragma once

#include <atomic>

#include "core/backend.h"

namespace tenslet::detail {

/// The CPU as a Backend. Its work is done by the time a call returns, and a handle is an address. As a fast path, the
/// core allocates a CPU tensor's elements in one block with their header, and passes its kernels plain addresses.
class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  bool supports(DType /*dtype*/) const override { return true; }

  MemoryHandle allocate(std::int64_t bytes) override;
  void free(MemoryHandle memory, std::int64_t bytes) noexcept override;
  void upload(DeviceAddress destination, std::span<const std::byte> source) override;
  void download(std::span<std::byte> destination, DeviceAddress source) override;
  void synchronize() override {}

  // A virtual function is linked into every program, with all that it refers to. So src/backends/families adds the
  // CPU's kernels, family by family, and sets `passes` when something is first compiled.

  void register_kernels(KernelRegistry& /*registry*/, const OpDef& /*op*/) override {}
  void lower(graph::Graph& graph) override { passes.load(std::memory_order_acquire)(graph); }

  std::atomic<void (*)(graph::Graph&)> passes = nullptr;
};

CpuBackend& cpu_backend();

}  // namespace tenslet::detail
