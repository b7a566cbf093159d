#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "core/tensor_impl.h"
#include "tenslet/op.h"

// The hooks through which `compile` and `export` trace a function. While a Tracer is active on a thread, `apply` hands
// it each op instead of running the kernel. It may return placeholders: tensors with a shape and strides, whose values
// are computed later (lazy evaluation). So code that touches a tensor's memory first calls `settle`, which forces them.

namespace tenslet::detail {

class Call;

/// Tracers have even numbers. Setting the low bit in `Storage::trace` marks values that depend on the traced function's
/// arguments.
constexpr std::uint32_t varying_in(std::uint32_t trace) { return trace | 1U; }
inline bool was_made_in(const Storage& storage, std::uint32_t trace) {
  return varying_in(storage.trace) == varying_in(trace);
}

class Tracer {
 public:
  enum class Kind : std::uint8_t {
    /// Builds a graph, on placeholders that have no memory and cannot outlive it.
    symbolic,
    /// Evaluates lazily: it queues ops, and computes a placeholder when its values are needed.
    deferring,
    /// Runs each op as it comes, and is told of views too.
    observing,
  };

  /// Becomes this thread's tracer until it is destroyed.
  explicit Tracer(Kind kind);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer();

  /// The fast path, called before an op's shape rule. Returns true if the tracer has filled in `outputs` from an
  /// earlier call of the function; it may then have moved from `inputs`.
  virtual bool repeat(const OpDef& /*op*/, const Attributes& /*attributes*/, TensorList& /*inputs*/,
                      TensorList& /*outputs*/) {
    return false;
  }
  /// Takes the place of allocating an op's outputs and running its kernel.
  virtual TensorList apply(Call& call) = 0;
  /// Called for an in-place or `out=` op. Returns true if the tracer has recorded it, so that the kernel must not run.
  virtual bool write(Call& call, const TensorList& destinations) = 0;
  /// Told of each view, if it is observing.
  virtual void view(const Call& /*call*/, const TensorList& /*outputs*/) {}
  /// Called when the program reads a tensor's values on the host. Returns a tensor that holds them in memory.
  virtual Tensor read(const Tensor& tensor) = 0;
  /// Told that the address of a tensor's elements is about to be handed out.
  virtual void expose(const Tensor& tensor, bool for_writing) = 0;
  /// Takes the place of `Tensor::to`, for another device than the tensor's. Unless it is overridden, it refuses.
  virtual Tensor move(const Tensor& tensor, Device device);
  /// Called when a generator is advanced for the next random op.
  virtual void draw() { abandon("draws random numbers"); }
  /// Told that the program does what no trace can repeat; `reason` continues "the function ...". It throws, or else
  /// computes what it has deferred and stops being the thread's tracer.
  virtual void abandon(std::string_view reason) = 0;

  /// Whether the storage was made on this thread since the trace began.
  bool has_made(const Storage& storage) const { return was_made_in(storage, number_); }
  std::uint32_t number() const { return number_; }
  Kind kind() const { return kind_; }

 private:
  Tracer* outer_;
  std::uint32_t number_;
  Kind kind_;
};

/// Null unless this thread is being traced.
extern thread_local constinit Tracer* active_tracer;

inline bool is_traced_by(Tracer::Kind kind) { return active_tracer != nullptr && active_tracer->kind() == kind; }

/// While it lives, ops on this thread run as if there were no tracer.
class Untraced {
 public:
  Untraced() : tracer_(std::exchange(active_tracer, nullptr)) {}
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;
  ~Untraced() { active_tracer = tracer_; }

 private:
  Tracer* tracer_;
};

inline bool is_placeholder(const Tensor& tensor) {
  return impl_of(tensor).storage->placeholder.load(std::memory_order_acquire) >= 0;
}

/// A deferring tracer's queue of pending ops. Any thread that meets one of its placeholders may force it.
class Backlog {
 public:
  Backlog() = default;
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  virtual ~Backlog() = default;

  /// Runs the deferred ops that read or write the storage. Returns true if the storage is still a placeholder
  /// afterwards, but one that the calling thread may use.
  virtual bool settle(const Storage& storage) = 0;
  /// Whether a thread is at work in it. The child of a fork, which lacks that thread, forgets it.
  virtual bool is_busy() const { return false; }
};

/// Lets `settle` find a backlog for as long as it lives.
void add_backlog(std::weak_ptr<Backlog> backlog);
void settle_in_backlogs(const Storage& storage, bool for_writing);

/// Runs the deferred ops that compute the tensor and, before a write, those that still have to read it. Throws
/// ArgumentError for a placeholder that has escaped its trace, and so can never get values.
inline void settle(const Tensor& tensor, bool for_writing = false) {
  const Storage& storage = *impl_of(tensor).storage;
  if (is_placeholder(tensor) || (for_writing && storage.pending_readers.load(std::memory_order_acquire) > 0))
      [[unlikely]] {
    settle_in_backlogs(storage, for_writing);
  }
}

/// Throws the ArgumentError for a placeholder that has escaped its trace.
[[noreturn]] void fail_escaped();

/// Call it before a tensor's address is used, on any device.
inline void expose(const Tensor& tensor, bool for_writing) {
  if (active_tracer != nullptr) active_tracer->expose(tensor, for_writing);
  settle(tensor, for_writing);
}

/// The elements of a tensor that the library is about to read, or to write if `for_writing`, through their address.
/// Throws ArgumentError for a tensor off the CPU.
const RawTensor& elements_of(const Tensor& tensor, bool for_writing = false);

}  // namespace tenslet::detail
