#include "core/call.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/float_mode.h"
#include "core/copy.h"
#include "core/op_entry.h"
#include "core/trace.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "tenslet/creation.h"

namespace tenslet::detail {
namespace {

/// A kernel that touches fewer elements is done in about the time that a lock takes to change hands.
constexpr std::int64_t long_kernel_elements = 32768;

LongKernelHook long_kernel_hook;

RawList raw_list(const TensorList& tensors) {
  RawList list;
  for (const Tensor& tensor : tensors) list.push_back(&impl_of(tensor).raw);
  return list;
}

RawList checked_inputs(const OpDef& op, const TensorList& inputs) {
  if (op.input_count == OpDef::variadic) {
    // A random op's only input may be its optional counter.
    if (inputs.empty() && !op.flags.random) fail<ShapeError>("{}: expected at least one tensor, got none", op.name);
  } else if (inputs.size() != static_cast<std::size_t>(op.input_count)) {
    fail<ArgumentError>("{}: expected {} inputs, got {}", op.name, op.input_count, inputs.size());
  }
  if (op.shape_rule == nullptr) fail<ArgumentError>("{}: the op has no shape rule", op.name);
  return raw_list(inputs);
}

Tensor copied(const Tensor& source, DType dtype, const Shape& shape) {
  Tensor result = empty(shape, dtype);
  copy_into(result, source);
  return result;
}

}  // namespace

void set_long_kernel_hook(LongKernelHook hook) { long_kernel_hook = hook; }

void run_as_long_kernel(FunctionRef<void()> work) {
  if (long_kernel_hook.enter == nullptr) return work();
  const std::unique_ptr<void, void (*)(void*)> token(long_kernel_hook.enter(), long_kernel_hook.leave);
  work();
}

Call::Call(const OpDef& op, const Attributes& attributes, const TensorList& inputs)
    : op_(op),
      attributes_(attributes),
      inputs_(inputs),
      raw_inputs_(checked_inputs(op, inputs)),
      context_(op, attributes, raw_inputs_) {
  op.shape_rule(context_);
  if (declared_outputs().empty()) fail<ArgumentError>("{}: the shape rule declared no output", op.name);
  kernel_dtype_ = ShapeAccess::kernel_dtype(context_, declared_outputs()[0].spec.dtype);
}

bool Call::is_contiguous(const TensorList& outputs) const {
  const auto fits = [&](const Tensor& tensor) {
    return tensor.is_contiguous() && (!op_.flags.elementwise || tensor.shape() == outputs[0].shape());
  };
  return std::ranges::all_of(inputs_, fits) && std::ranges::all_of(outputs, fits);
}

void Call::fail_without_kernel() const { fail<DTypeError>("{}: there is no kernel for {}", op_.name, kernel_dtype_); }

void Call::check_has_kernel() const {
  if (OpEntry::of(op_).best[index_of(kernel_dtype_)].contiguous.load(std::memory_order_acquire) == nullptr)
    fail_without_kernel();
}

const Kernel& Call::best_kernel(const TensorList& outputs) const {
  const OpEntry::Choice& choice = OpEntry::of(op_).best[index_of(kernel_dtype_)];
  const Kernel* const contiguous = choice.contiguous.load(std::memory_order_acquire);
  const Kernel* const strided = choice.strided.load(std::memory_order_acquire);
  if (contiguous == nullptr) fail_without_kernel();
  return strided == contiguous || strided == nullptr || is_contiguous(outputs) ? *contiguous : *strided;
}

void Call::run(const TensorList& outputs, const Kernel* chosen) {
  if (active_tracer != nullptr && active_tracer->write(*this, outputs)) return;
  for (const Tensor& input : inputs_) settle(input);
  for (const Tensor& output : outputs) settle(output, true);
  const Kernel& kernel = chosen != nullptr ? *chosen : best_kernel(outputs);
  if (std::ranges::all_of(outputs, [](const Tensor& output) { return impl_of(output).size == 0; })) return;
  if (converts(kernel) && kernel.layout == LayoutClass::strided) return invoke(kernel, raw_inputs_, outputs);
  run_adapted(kernel, outputs);
}

TensorList Call::run_untraced() {
  TensorList outputs;
  for (const auto& declared : declared_outputs()) outputs.push_back(allocate_tensor(declared.spec));
  const Untraced untraced;
  run(outputs);
  return outputs;
}

/// A 16-bit kernel converts straight to float32, which would skip the rounding that promotion asks of an integer.
bool Call::converts(const Kernel& kernel) const {
  const auto is_integral = [](const RawTensor* input) { return is_integer(input->dtype); };
  return kernel.converts_inputs && !(is_half_dtype(kernel_dtype_) && std::ranges::any_of(raw_inputs_, is_integral));
}

/// Copies whichever operands the kernel cannot take as they are.
void Call::run_adapted(const Kernel& kernel, const TensorList& outputs) {
  const Untraced untraced;
  const bool packs = kernel.layout == LayoutClass::contiguous;
  TensorList inputs = inputs_;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    Tensor& input = inputs[index];
    const DType dtype = converts(kernel) ? input.dtype() : ShapeAccess::input_dtype(context_, index);
    const Shape& shape = packs && op_.flags.elementwise ? outputs[0].shape() : input.shape();
    if (dtype != input.dtype() || (packs && (!input.is_contiguous() || shape != input.shape()))) {
      input = copied(input, dtype, shape);
    }
  }

  TensorList results = outputs;
  for (Tensor& result : results) {
    if (packs && !result.is_contiguous()) result = empty(result.shape(), result.dtype());
  }
  invoke(kernel, raw_list(inputs), results);
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!same_tensor(results[index], outputs[index])) copy_into(outputs[index], results[index]);
  }
}

void Call::run_into(const TensorList& destinations, const Kernel* chosen) {
  if (active_tracer != nullptr && active_tracer->write(*this, destinations)) return;
  const Untraced untraced;
  TensorList results = destinations;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const RawTensor& destination = impl_of(destinations[index]).raw;
    const TensorSpec& declared = declared_outputs()[index].spec;
    const auto conflicts = [&](const RawTensor* input) {
      return may_overlap(*input, destination) && !(op_.flags.elementwise && same_elements(*input, destination));
    };
    const bool laid_out = op_.flags.elementwise || same_steps(declared.shape, declared.strides, destination.strides);
    if (!laid_out || std::ranges::any_of(raw_inputs_, conflicts)) results[index] = allocate_tensor(declared);
  }
  run(results, chosen);
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!same_tensor(results[index], destinations[index])) copy_into(destinations[index], results[index]);
  }
}

void Call::invoke(const Kernel& kernel, const RawList& inputs, const TensorList& outputs) const {
  const RawList raw_outputs = raw_list(outputs);
  const KernelCall call(inputs, raw_outputs, attributes_, kernel.dtype, kernel.data);
  std::int64_t elements = impl_of(outputs[0]).size;
  for (const Tensor& input : inputs_) elements += std::min(impl_of(input).size, long_kernel_elements);
  const RoundingToNearest rounding;
  if (elements < long_kernel_elements) return kernel.function(call);
  run_as_long_kernel([&] { kernel.function(call); });
}

}  // namespace tenslet::detail
