#include "core/copy.h"

#include "base/cast.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/tensor_impl.h"
#include "tenslet/op_attributes.h"

namespace tenslet {
namespace {

void copy_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<CopyAttributes>();
  const DType dtype = attributes.dtype.value_or(context.input().dtype);
  if (!detail::is_convertible(context.input().dtype, dtype)) {
    detail::fail<DTypeError>("copy: converting {} to {} would drop the imaginary part; take real, imag or abs first",
                             context.input().dtype, dtype);
  }
  return attributes.row_major ? context.add_output(dtype, context.input().shape)
                              : context.add_elementwise_output(dtype);
}

void copy_gradient(GradientContext& context) { context.set(0, context.grad()); }

}  // namespace

constinit const OpDef detail::copy_op{
    .name = "copy", .shape_rule = copy_rule, .gradient = copy_gradient, .flags = {.elementwise = true}};

void detail::copy_into(const Tensor& destination, const Tensor& source) {
  const Attributes attributes = CopyAttributes{.dtype = destination.dtype()};
  const TensorList inputs = list_of(source);
  // The rule sees the source's own shape; the kernel, being elementwise, broadcasts it to the destination's.
  Call(copy_op, attributes, inputs).run(list_of(destination));
}

Tensor Tensor::copy() const { return detail::apply_one(detail::copy_op, {}, detail::list_of(*this)); }

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : copy(); }

Tensor Tensor::astype(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  return detail::apply_one(detail::copy_op, CopyAttributes{.dtype = dtype, .row_major = false}, detail::list_of(*this));
}

}  // namespace tenslet
