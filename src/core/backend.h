#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "tenslet/detail/function_ref.h"
#include "tenslet/device.h"
#include "tenslet/registry.h"

// The seam between the core and a device. The core decides what runs where; a Backend owns one device's memory and its
// in-order stream of work. Calls return once their work is queued, and only `download` and `synchronize` wait. A fault
// that a kernel finds, such as an index out of range, is thrown by the next wait. Any thread may call a backend.

namespace tenslet::detail {

namespace graph {
class Graph;
}  // namespace graph

inline constexpr std::size_t target_count = 3;

/// A backend's name for an allocation, such as a `cl_mem`. The core never dereferences it.
using MemoryHandle = void*;

/// A place in a device's memory.
struct DeviceAddress {
  MemoryHandle handle = nullptr;
  /// In bytes.
  std::int64_t offset = 0;
};

/// Repeats a run of kernels at less cost than queueing them one by one. One thread uses it at a time.
class Replayer {
 public:
  Replayer() = default;
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  virtual ~Replayer() = default;

  /// Has the effect of `work`, which does nothing but queue kernels: the same ones, on the same memory, whenever the
  /// key is the same. It may call `work` any number of times.
  virtual void run(std::uint64_t key, FunctionRef<void()> work) = 0;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// What the driver calls the device.
  virtual std::string name() const = 0;
  /// Whether the device can hold tensors of the dtype.
  virtual bool supports(DType dtype) const = 0;

  /// At least one byte of uninitialised memory. Throws `std::bad_alloc`.
  virtual MemoryHandle allocate(std::int64_t bytes) = 0;
  /// Where the memory starts, if the device's addresses differ from all others in the process; otherwise null.
  virtual std::byte* unified_address(MemoryHandle /*memory*/) const { return nullptr; }
  /// Work that is queued already may still use the memory.
  virtual void free(MemoryHandle memory, std::int64_t bytes) noexcept = 0;

  /// Queues a copy from the host. The caller may reuse `source` at once.
  virtual void upload(DeviceAddress destination, std::span<const std::byte> source) = 0;
  /// Waits for the queued work, and copies to the host.
  virtual void download(std::span<std::byte> destination, DeviceAddress source) = 0;
  virtual void synchronize() = 0;

  /// Registers this backend's kernels for `op`, if it has any. It is called once for each op, on the first backend of
  /// each target. An op without a kernel for the target falls back to the CPU, with copies both ways.
  virtual void register_kernels(KernelRegistry& registry, const OpDef& op) = 0;

  /// Runs its own passes, such as fusion and weight packing, on a graph that the device-neutral ones have simplified.
  virtual void lower(graph::Graph& graph) = 0;

  /// Null if the backend has none.
  virtual std::unique_ptr<Replayer> make_replayer() { return nullptr; }
};

/// An operand of a kernel whose target is not the CPU.
struct DeviceOperand : RawTensor {
  /// Downcasts an operand of a `KernelCall`. Valid only inside a device kernel.
  static const DeviceOperand& of(const RawTensor& operand) { return static_cast<const DeviceOperand&>(operand); }

  /// Whether it is one number from the host, at `data`, which the kernel must read before it returns.
  bool is_by_value() const { return backend == nullptr; }

  Backend* backend = nullptr;
  /// The device address of element (0, ..., 0). The inherited `data` is null.
  DeviceAddress address = {};
};

/// The dynamic type of the `KernelCall` that a device kernel receives.
struct DeviceCall : KernelCall {
  static const DeviceCall& of(const KernelCall& call) { return static_cast<const DeviceCall&>(call); }

  /// The op's attributes, type-erased, so that a kernel can copy them into its queue.
  const Attributes& all_attributes;
};

/// Registers a backend under the next free device index of its kind. The backend must never be destroyed.
Device add_backend(Target target, Backend& backend);

/// Opens the built-in driver of a target, and adds a backend for each of its devices. If it finds none, it returns why.
/// It runs when a device of that kind is first asked for, unless one has been added. src/backends/families defines it.
std::string add_driver_backends(Target target);

/// Throws ArgumentError, starting with `op`, if the machine has no such device.
Backend& backend_of(Device device, std::string_view op);

/// Asks the backends for their kernels of the ops that have joined the registry since they were last asked.
void offer_new_ops();

}  // namespace tenslet::detail
