#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenslet/detail/function_ref.h"
#include "tenslet/device.h"

// src/backends/gpu is one backend over two thin drivers, OpenCL's and CUDA's.
//
//   kernels/   The kernels, in the C subset that OpenCL C 1.2 and CUDA share. They are compiled at run time.
//   ops/       The host's side of each family of ops: it picks a kernel and a grid.
//   passes/    What `compile` fuses.
//   runtime/   Launches and their replay, the memory pool, the caches of compiled kernels, and faults.
//   opencl/, cuda/   A Driver each.
//
// This file is all that the rest knows of a driver.

namespace tenslet::detail::gpu {

/// One allocation of a driver: a `cl_mem`, or a CUDA address.
using Buffer = void*;
/// A compiled kernel.
using Function = void*;

struct Place {
  Buffer buffer = nullptr;
  /// In bytes.
  std::int64_t offset = 0;
};

struct DeviceInfo {
  Target target = Target::opencl;
  std::string name = {};
  /// False for a CPU that OpenCL offers.
  bool is_gpu = true;
  bool has_float64 = true;
  /// Multiprocessors, or compute units.
  int processors = 1;
  /// CUDA's compute capability, such as 90; 0 for OpenCL.
  int architecture = 0;
};

/// The bytes of one kernel argument.
using Argument = std::span<const std::byte>;

/// Launches, with all their arguments.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// Queues them.
  virtual void replay() = 0;
};

/// One device and its in-order queue. Failures are DeviceErrors. Any thread may call it.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  virtual const DeviceInfo& info() const = 0;
  /// Makes the context and the queue, which listing devices does without. It comes before any of the calls below.
  virtual void start() = 0;

  /// Memory that is aligned to 256 bytes; null if there is not enough.
  virtual Buffer allocate(std::int64_t bytes) = 0;
  /// Queued work may still use the memory.
  virtual void free(Buffer buffer) noexcept = 0;
  /// The caller may reuse `source` at once.
  virtual void upload(Place destination, std::span<const std::byte> source) = 0;
  /// Waits for the queue, and copies.
  virtual void download(std::span<std::byte> destination, Place source) = 0;
  virtual void finish() = 0;

  /// The device, the compiler's version and its options: all that a binary depends on besides its source.
  virtual std::string compiler_identity() = 0;
  /// Compiles a source whose entry point is `name`, and sets `binary` to what `load` takes.
  virtual Function compile(const std::string& source, const std::string& name, std::string& binary) = 0;
  /// Null if the driver refuses the binary.
  virtual Function load(const std::string& binary, const std::string& name) = 0;
  /// Queues `groups` work-groups of `group_size` threads each.
  virtual void launch(Function function, std::int64_t groups, int group_size, std::span<const Argument> arguments) = 0;
  /// Calls `work`, and keeps what this thread launches meanwhile in place of queueing it. Null if that cannot be kept.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> work) = 0;
};

using Drivers = std::vector<std::unique_ptr<Driver>>;

}  // namespace tenslet::detail::gpu
