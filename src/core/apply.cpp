#include <algorithm>

#include "core/call.h"
#include "core/tape.h"
#include "core/tensor_impl.h"
#include "tenslet/op.h"

namespace tenslet {
namespace {

using detail::impl_of;

/// An input that nobody else can see and that is laid out as the output will be becomes the output.
const Tensor* find_reusable(const TensorList& inputs, const TensorSpec& output, Device device) {
  for (const Tensor& input : inputs) {
    if (!detail::is_exclusive(input)) continue;
    detail::TensorImpl& impl = impl_of(input);
    if (!impl.grad && impl.storage->device == device && impl.raw.dtype == output.dtype &&
        impl.raw.shape == output.shape && impl.raw.strides == output.strides) {
      impl.id.store(0, std::memory_order_relaxed);
      return &input;
    }
  }
  return nullptr;
}

}  // namespace

TensorList apply(const OpDef& op, const Attributes& attributes, TensorList inputs) {
  TensorList outputs;
  detail::Tracer* tracer = detail::active_tracer;
  if (tracer != nullptr && tracer->repeat(op, attributes, inputs, outputs)) [[unlikely]]
    return outputs;

  detail::Call call(op, attributes, inputs);
  auto& declared = call.declared_outputs();
  const bool differentiable =
      std::ranges::any_of(declared, [](const auto& output) { return is_inexact(output.spec.dtype); });
  const bool recording = differentiable && detail::must_record(op.name, inputs);
  if (recording && tracer != nullptr) std::exchange(tracer, nullptr)->abandon("records gradients");
  const Device device = call.device();

  if (op.flags.view) {
    for (auto& output : declared) {
      detail::check_in_storage(op.name, inputs[0], output.spec, output.offset);
      outputs.push_back(
          detail::make_view(inputs[0], output.spec.dtype, output.spec.shape, output.spec.strides, output.offset));
    }
    if (tracer != nullptr) tracer->view(call, outputs);
  } else if (tracer != nullptr) {
    outputs = tracer->apply(call);
  } else {
    const Tensor* const reused =
        op.flags.elementwise && !recording ? find_reusable(inputs, declared[0].spec, device) : nullptr;
    if (reused != nullptr) {
      outputs.push_back(*reused);
    } else if (device == Device()) {
      for (auto& output : declared) outputs.push_back(detail::allocate_tensor(output.spec));
    } else {
      for (auto& output : declared) outputs.push_back(detail::allocate_tensor(output.spec, device, op.name));
    }
    call.run(outputs);
  }
  if (recording) detail::record(op, attributes, inputs, outputs);
  return outputs;
}

}  // namespace tenslet
