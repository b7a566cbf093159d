#include "core/write.h"

#include "base/fail.h"
#include "core/call.h"
#include "core/tape.h"
#include "layout/overlap.h"
#include "tenslet/registry.h"

namespace tenslet {

using detail::fail;
using detail::impl_of;

void detail::check_writable(std::string_view op, const Tensor& destination) {
  const TensorImpl& impl = impl_of(destination);
  if (impl.storage->read_only) fail<ArgumentError>("{}: cannot write to read-only memory; write to a copy", op);
  if (!impl.row_major && overlaps_itself(impl.raw.shape, impl.raw.strides)) {
    fail<ShapeError>(
        "{}: cannot write to a view whose elements overlap each other (shape {}, strides {}); write to a copy", op,
        impl.raw.shape, impl.raw.strides);
  }
}

void detail::check_not_recorded(std::string_view op, const Tensor& tensor) {
  if (grad_enabled && root_of(tensor).requires_grad()) {
    fail<AutogradError>(
        "{}: this is not recorded, and the tensor needs gradients; do it under no_grad, or detach first", op);
  }
}

void Kernel::run(const TensorList& inputs, const TensorList& outputs, const Attributes& attributes) const {
  const OpDef& definition = KernelRegistry::global().op(op);
  if (function == nullptr) fail<ArgumentError>("{}: the kernel has no function", op);
  detail::Call call(definition, attributes, inputs);
  if (call.kernel_dtype() != dtype) {
    fail<DTypeError>("{}: this kernel is for {}, but the inputs call for {}", op, dtype, call.kernel_dtype());
  }
  const auto& declared = call.declared_outputs();
  if (outputs.size() != declared.size()) {
    fail<ArgumentError>("{}: expected {} outputs, got {}", op, declared.size(), outputs.size());
  }
  for (const Tensor& input : inputs) detail::check_not_recorded(op, input);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    const TensorSpec& expected = declared[index].spec;
    if (output.dtype() != expected.dtype) {
      fail<DTypeError>("{}: expected output {} to be {}, got {}", op, index, expected.dtype, output.dtype());
    }
    if (output.shape() != expected.shape) {
      fail<ShapeError>("{}: expected output {} to have shape {}, got {}", op, index, expected.shape, output.shape());
    }
    for (std::size_t earlier = 0; earlier < index; ++earlier) {
      if (detail::may_overlap(impl_of(outputs[earlier]).raw, impl_of(output).raw)) {
        fail<ShapeError>("{}: outputs {} and {} overlap", op, earlier, index);
      }
    }
    detail::check_writable(op, output);
    detail::check_not_recorded(op, output);
  }
  if (outputs[0].device() != target) {
    fail<ArgumentError>("{}: this kernel is for {}, but the output is on {}", op, to_string(target),
                        to_string(outputs[0].device()));
  }
  call.run_into(outputs, this);
  for (const Tensor& output : outputs) output.mark_changed();
}

}  // namespace tenslet
