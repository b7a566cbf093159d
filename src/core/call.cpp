#include "core/call.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/float_mode.h"
#include "core/copy.h"
#include "core/op_entry.h"
#include "core/trace.h"
#include "core/transfer.h"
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

/// Whether a kernel on any device can take the tensor as a number: it is a rank-0 CPU tensor, or a broadcast of one.
bool goes_by_value(const Tensor& tensor) {
  return !is_off_cpu(tensor) && (tensor.ndim() == 0 || (tensor.size() > 0 && root_of(tensor).ndim() == 0));
}

Tensor copied(const Tensor& source, DType dtype, const Shape& shape, Device device) {
  Tensor result = empty(shape, dtype, device);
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
  if (inputs.empty() || std::ranges::any_of(inputs, is_off_cpu)) [[unlikely]]
    find_device();
}

void Call::fail_on_two_devices(Device first, Device second) const {
  fail<ArgumentError>("{}: expected tensors on one device, got {} and {}; move one with to()", op_.name,
                      to_string(first), to_string(second));
}

void Call::find_device() {
  std::optional<Device> found;
  for (const Tensor& input : inputs_) {
    if (goes_by_value(input)) continue;
    if (found && *found != input.device()) fail_on_two_devices(*found, input.device());
    found = input.device();
  }
  device_ = found ? *found : default_device();
}

/// A call that has only numbers as inputs, such as a fill, runs where its outputs are.
void Call::follow_outputs(const TensorList& outputs) {
  if (std::ranges::all_of(inputs_, goes_by_value)) device_ = outputs[0].device();
  for (const Tensor& output : outputs) {
    if (output.device() != device_) fail_on_two_devices(output.device(), device_);
  }
}

/// Settles the call's device, given its outputs, and returns whether that is another than the CPU.
inline bool Call::leaves_cpu(const TensorList& outputs) {
  if (device_ == Device() && std::ranges::none_of(outputs, is_off_cpu)) [[likely]]
    return false;
  follow_outputs(outputs);
  return device_ != Device();
}

bool Call::is_contiguous(const TensorList& outputs) const {
  const auto fits = [&](const Tensor& tensor) {
    return tensor.is_contiguous() && (!op_.flags.elementwise || tensor.shape() == outputs[0].shape());
  };
  return std::ranges::all_of(inputs_, fits) && std::ranges::all_of(outputs, fits);
}

void Call::fail_without_kernel() const { fail<DTypeError>("{}: there is no kernel for {}", op_.name, kernel_dtype_); }

void Call::check_has_kernel() const {
  if (OpEntry::of(op_).choice(Target::cpu, kernel_dtype_).contiguous.load(std::memory_order_acquire) == nullptr)
    fail_without_kernel();
}

const Kernel* Call::best_kernel(const TensorList& outputs) const {
  const OpEntry::Choice& choice = OpEntry::of(op_).choice(device_.target(), kernel_dtype_);
  const Kernel* const contiguous = choice.contiguous.load(std::memory_order_acquire);
  const Kernel* const strided = choice.strided.load(std::memory_order_acquire);
  return strided == contiguous || strided == nullptr || is_contiguous(outputs) ? contiguous : strided;
}

void Call::run(const TensorList& outputs, const Kernel* chosen) {
  const bool is_elsewhere = leaves_cpu(outputs);
  if (active_tracer != nullptr && active_tracer->write(*this, outputs)) return;
  for (const Tensor& input : inputs_) settle(input);
  for (const Tensor& output : outputs) settle(output, true);
  if (is_elsewhere) return run_off_cpu(outputs, chosen);
  const Kernel* const kernel = chosen != nullptr ? chosen : best_kernel(outputs);
  if (kernel == nullptr) fail_without_kernel();
  if (std::ranges::all_of(outputs, [](const Tensor& output) { return impl_of(output).size == 0; })) return;
  if (converts(*kernel) && kernel->layout == LayoutClass::strided) return invoke(*kernel, raw_inputs_, outputs);
  run_adapted(*kernel, outputs);
}

void Call::run_off_cpu(const TensorList& outputs, const Kernel* chosen) {
  const Kernel* const kernel = chosen != nullptr ? chosen : best_kernel(outputs);
  if (kernel == nullptr) check_has_kernel();
  if (std::ranges::all_of(outputs, [](const Tensor& output) { return output.size() == 0; })) return;
  // A comparison with a plain number may compute in float64, which this device may lack though others of its kind have
  // it.
  if (kernel == nullptr || !backend_of(device_, op_.name).supports(kernel_dtype_))
    return run_through_cpu(op_, attributes_, inputs_, outputs);
  run_adapted(*kernel, outputs);
}

TensorList Call::run_untraced() {
  TensorList outputs;
  for (const auto& declared : declared_outputs()) outputs.push_back(allocate_tensor(declared.spec, device_, op_.name));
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
      input = copied(input, dtype, shape, shape.empty() ? input.device() : device_);
    }
  }

  TensorList results = outputs;
  for (Tensor& result : results) {
    if (packs && !result.is_contiguous()) result = empty(result.shape(), result.dtype(), device_);
  }
  if (device_ == Device()) {
    invoke(kernel, raw_list(inputs), results);
  } else {
    enqueue(kernel, inputs, results);
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!same_tensor(results[index], outputs[index])) copy_into(outputs[index], results[index]);
  }
}

void Call::run_into(const TensorList& destinations, const Kernel* chosen) {
  leaves_cpu(destinations);
  if (active_tracer != nullptr && active_tracer->write(*this, destinations)) return;
  const Untraced untraced;
  TensorList results = destinations;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const RawTensor& destination = impl_of(destinations[index]).raw;
    const TensorSpec& declared = declared_outputs()[index].spec;
    const bool updates_in_place = op_.flags.updates_input && same_elements(*raw_inputs_[0], destination);
    const auto conflicts = [&](const RawTensor* input) {
      return may_overlap(*input, destination) && !(op_.flags.elementwise && same_elements(*input, destination));
    };
    const bool laid_out =
        op_.flags.elementwise || updates_in_place || same_steps(declared.shape, declared.strides, destination.strides);
    if (!laid_out || std::any_of(raw_inputs_.begin() + (updates_in_place ? 1 : 0), raw_inputs_.end(), conflicts))
      results[index] = allocate_tensor(declared, device_, op_.name);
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

/// A kernel for another device only queues its work, and is given handles and offsets in place of addresses.
void Call::enqueue(const Kernel& kernel, const TensorList& inputs, const TensorList& outputs) const {
  SmallVector<DeviceOperand, 4> operands;
  operands.reserve(inputs.size() + outputs.size());
  RawList pointers;
  for (const TensorList* const tensors : {&inputs, &outputs}) {
    for (const Tensor& tensor : *tensors) {
      DeviceOperand& operand = operands.emplace_back(DeviceOperand{impl_of(tensor).raw});
      pointers.push_back(&operand);
      if (!is_off_cpu(tensor)) continue;
      operand.data = nullptr;
      operand.backend = impl_of(tensor).storage->device_memory().backend;
      operand.address = address_of(tensor);
    }
  }
  const std::span<const RawTensor* const> all = pointers;
  const KernelCall call(all.first(inputs.size()), all.last(outputs.size()), attributes_, kernel.dtype, kernel.data);
  kernel.function(DeviceCall{call, attributes_});
}

}  // namespace tenslet::detail
