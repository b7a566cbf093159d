#pragma once

#include <cstdint>

#include "core/shape_context.h"
#include "core/tensor_impl.h"
#include "tenslet/op.h"
#include "tenslet/registry.h"

// The core runs one op at a time. In come an OpDef, its attributes and input tensors; out go new or overwritten
// tensors. `apply` builds a Call, which runs the shape rule and finds the inputs' device. It then allocates the
// outputs, looks the kernel up by target and dtype, copies any operand that the kernel cannot take as it is, and
// records the call on the tape. The core defines no op but `copy` and no kernel: ops are in src/ops, and kernels
// in src/backends.

namespace tenslet::detail {

using RawList = SmallVector<const RawTensor*, 4>;

/// Lets an embedding language step aside while a large kernel runs: Python releases its lock in `enter`, and takes it
/// back in `leave`. Everything but the kernel itself, the tape included, stays under that lock.
struct LongKernelHook {
  void* (*enter)() = nullptr;
  void (*leave)(void* token) = nullptr;
};

/// Call it before any op runs.
void set_long_kernel_hook(LongKernelHook hook);

/// Runs work that touches no handle, between the hook's `enter` and `leave`.
void run_as_long_kernel(FunctionRef<void()> work);

/// One call of an op, from its shape rule to its kernel. It records nothing.
class Call {
 public:
  /// Applies the shape rule. The arguments must outlive the call. Throws ArgumentError for inputs on different devices.
  Call(const OpDef& op, const Attributes& attributes, const TensorList& inputs);

  auto& declared_outputs() { return ShapeAccess::outputs(context_); }

  /// Runs the best kernel, or the one given. The outputs must meet the contract of KernelCall.
  void run(const TensorList& outputs, const Kernel* chosen = nullptr);

  /// Runs at once into new tensors, bypassing this thread's tracer. They still count as made inside its trace.
  TensorList run_untraced();

  /// Runs into tensors of the declared shapes and dtypes that may be laid out in any way, and may overlap the inputs.
  void run_into(const TensorList& destinations, const Kernel* chosen = nullptr);

  const OpDef& op() const { return op_; }
  const Attributes& attributes() const { return attributes_; }
  const TensorList& inputs() const { return inputs_; }
  const ShapeContext& context() const { return context_; }
  DType kernel_dtype() const { return kernel_dtype_; }
  /// Where it runs: with its inputs, or on the default device if it has none.
  Device device() const { return device_; }

  /// Throws the DTypeError that `run` would, if the op has no kernel for these inputs.
  void check_has_kernel() const;
  /// Whether the kernel takes the inputs as they are, whatever their dtypes.
  bool converts(const Kernel& kernel) const;

 private:
  [[noreturn]] void fail_without_kernel() const;
  [[noreturn]] void fail_on_two_devices(Device first, Device second) const;
  void find_device();
  bool leaves_cpu(const TensorList& outputs);
  void follow_outputs(const TensorList& outputs);
  const Kernel* best_kernel(const TensorList& outputs) const;
  bool is_contiguous(const TensorList& outputs) const;
  void run_adapted(const Kernel& kernel, const TensorList& outputs);
  void invoke(const Kernel& kernel, const RawList& inputs, const TensorList& outputs) const;
  void run_off_cpu(const TensorList& outputs, const Kernel* chosen);
  void enqueue(const Kernel& kernel, const TensorList& inputs, const TensorList& outputs) const;

  const OpDef& op_;
  const Attributes& attributes_;
  const TensorList& inputs_;
  RawList raw_inputs_;
  ShapeContext context_;
  DType kernel_dtype_;
  Device device_;
};

/// `apply`, for an op with one output.
inline Tensor apply_one(const OpDef& op, const Attributes& attributes, TensorList inputs) {
  return std::move(apply(op, attributes, std::move(inputs)).front());
}

/// A list that takes its tensors over, where an initializer list would copy them.
template <class... Tensors>
TensorList list_of(Tensors&&... tensors) {
  TensorList list;
  (list.emplace_back(std::forward<Tensors>(tensors)), ...);
  return list;
}

}  // namespace tenslet::detail
