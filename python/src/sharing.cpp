#include "sharing.h"

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "core/transfer.h"
#include "layout/overlap.h"

namespace tenslet::python {
namespace {

Tensor over_same_storage(const Tensor& tensor, const TensorSpec& spec) {
  const detail::TensorImpl& impl = detail::impl_of(tensor);
  return detail::wrap_storage(detail::StorageRef(*impl.storage), spec, impl.raw.data);
}

}  // namespace

void check_exportable(std::string_view op, const Tensor& tensor) {
  detail::check_on_host(op, tensor);
  check_needs_no_gradient(op, tensor);
}

void check_needs_no_gradient(std::string_view op, const Tensor& tensor) {
  if (tensor.requires_grad())
    detail::fail<AutogradError>("{}: the tensor requires gradients, which would be lost; call detach() first", op);
}

Tensor placed(std::string_view op, Tensor tensor, OptionalDevice device, std::optional<bool> copy) {
  if (!device || Device(*device) == tensor.device()) return tensor;
  if (copy == false) detail::fail<ArgumentError>("{}: copy=False, but the device differs", op);
  return tensor.to(*device);
}

bool is_writable(const Tensor& tensor) {
  return !tensor.is_read_only() && !detail::overlaps_itself(tensor.shape(), tensor.strides());
}

Tensor reinterpreted(const Tensor& tensor, DType dtype) {
  return over_same_storage(tensor, {dtype, tensor.shape(), tensor.strides()});
}

Tensor as_bytes(const Tensor& tensor) {
  return over_same_storage(tensor, {DType::uint8, {tensor.size() * itemsize(tensor.dtype())}, {1}});
}

Tensor borrow_bytes(nb::handle object) {
  const nb::object view = nb::handle(&PyMemoryView_Type)(object);
  // A view with no elements cannot be cast.
  const bool can_cast = nb::cast<bool>(view.attr("c_contiguous")) && nb::cast<std::size_t>(view.attr("nbytes")) > 0;
  return to_tensor(can_cast ? view.attr("cast")("B") : view.attr("tobytes")());
}

}  // namespace tenslet::python
