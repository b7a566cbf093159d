#pragma once

#include <cstdint>
#include <string_view>

#include "core/tensor_impl.h"
#include "tenslet/op.h"

// Where a tracer, which lives above the core, steps into the running of ops. It may hand out placeholders: tensors
// with a layout and no elements, whose views need no help from it.

namespace tenslet::detail {

class Call;

class Tracer {
 public:
  /// Becomes this thread's tracer until it is destroyed.
  explicit Tracer(bool sees_views);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer();

  /// Takes the place of allocating an op's outputs and running its kernel.
  virtual TensorList apply(Call& call) = 0;
  /// Told of a kernel that is to run into existing tensors. Returns whether it has taken the kernel's place.
  virtual bool write(Call& call, const TensorList& destinations) = 0;
  /// Told of each view, if `sees_views`.
  virtual void view(const Call& /*call*/, const TensorList& /*outputs*/) {}
  /// A tensor that holds the values of one that the program is about to read.
  virtual Tensor read(const Tensor& tensor) = 0;
  /// Told that the address of a tensor's elements is about to be handed out.
  virtual void expose(const Tensor& tensor, bool for_writing) = 0;
  /// Throws, since the program does what no trace can repeat. `reason` continues "the function ...".
  [[noreturn]] virtual void abandon(std::string_view reason) = 0;

  /// Whether the storage was made on this thread since the trace began.
  bool has_made(const Storage& storage) const { return storage.trace == number_; }
  std::uint32_t number() const { return number_; }
  bool sees_views() const { return sees_views_; }

 private:
  Tracer* outer_;
  std::uint32_t number_;
  bool sees_views_;
};

/// Null unless this thread is being traced.
extern thread_local constinit Tracer* active_tracer;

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

inline bool is_placeholder(const Tensor& tensor) { return impl_of(tensor).storage->placeholder >= 0; }

/// Throws ArgumentError for a placeholder that has outlived its trace.
[[noreturn]] void fail_escaped();

/// The elements of a tensor that the library is about to read, or to write if `for_writing`, through their address.
const RawTensor& elements_of(const Tensor& tensor, bool for_writing = false);

/// Counts a change that no tensor's version shows, such as a module's new parameter or mode. Traces from before it
/// are made again.
void invalidate_traces() noexcept;
std::uint64_t trace_epoch() noexcept;

}  // namespace tenslet::detail
