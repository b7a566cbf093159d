#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenslet/attributes.h"
#include "tenslet/kernel_call.h"
#include "tenslet/op.h"
#include "tenslet/tensor.h"

namespace tenslet {

/// The operands that a kernel can take.
enum class LayoutClass : std::uint8_t {
  /// Any strides.
  strided,
  /// Every input and output is row-major, and an elementwise op's inputs have the output's shape. Other operands go to
  /// the op's strided kernel or, if it has none, are copied.
  contiguous,
};

/// One implementation of an op, for one dtype.
struct Kernel {
  std::string op;
  Target target = Target::cpu;
  DType dtype = DType::float32;
  LayoutClass layout = LayoutClass::strided;
  /// Tells implementations apart. The built-in ones are "reference" and "simd".
  std::string alias = {};
  KernelFunction function = nullptr;
  /// Passed on to `function`, as `KernelCall::kernel_data()`.
  const void* data = nullptr;
  /// The kernel converts inputs of other dtypes itself, so that no converted copies are made for it.
  bool converts_inputs = false;

  /// Runs this kernel into the caller's tensors, which must have the shapes and dtypes that the op gives, with any
  /// strides. The rules for writes apply. Nothing is recorded, so a tensor that needs gradients requires `NoGrad`.
  void run(const TensorList& inputs, const TensorList& outputs, const Attributes& attributes = {}) const;
};

/// All ops and their kernels, by target and dtype. Of the kernels that fit a call, one with the preferred alias runs,
/// or else the one added last. Every method may be called from any thread.
class KernelRegistry {
 public:
  /// The registry that `apply` uses, which starts with the built-in ops and kernels.
  static KernelRegistry& global();

  KernelRegistry(const KernelRegistry&) = delete;
  KernelRegistry& operator=(const KernelRegistry&) = delete;
  ~KernelRegistry();

  /// Adds an op, which must outlive the registry. Throws ArgumentError if another op has its name.
  void add(const OpDef& op);
  /// Adds a kernel, in place of any with the same op, target, dtype, layout and alias. Throws ArgumentError if the op
  /// is unknown, or the alias or function is missing.
  void add(Kernel kernel);

  /// The op of that name. Throws ArgumentError if there is none.
  const OpDef& op(std::string_view name) const;
  /// The names of all ops, sorted.
  std::vector<std::string> ops() const;
  /// All kernels, sorted by op.
  std::vector<Kernel> kernels() const;
  /// An op's kernels for one target and dtype, best first; none if the op is unknown.
  std::vector<Kernel> find(std::string_view op, Target target, DType dtype) const;

  /// Prefers an alias for every op that has it; "" clears the preference. Throws ArgumentError if no kernel has it.
  void prefer(std::string_view alias);
  /// The same for one op, which overrides the general preference.
  void prefer(std::string_view op, std::string_view alias);

 private:
  struct State;

  KernelRegistry();

  std::unique_ptr<State> state_;
};

/// "strided" or "contiguous".
std::string_view to_string(LayoutClass layout);

}  // namespace tenslet
