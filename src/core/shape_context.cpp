#include "core/shape_context.h"

#include <algorithm>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet {
namespace {

bool repeats_elements(const TensorSpec& tensor) {
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) return true;
  }
  return false;
}

}  // namespace

std::string_view ShapeContext::op() const { return op_->name; }

void ShapeContext::add_output(DType dtype, const Shape& shape) {
  detail::checked_size(op(), shape);
  outputs_.emplace_back(dtype, shape, detail::row_major_strides(shape), 0);
}

void ShapeContext::add_output(DType dtype, const Shape& shape, const Strides& order) {
  detail::checked_size(op(), shape);
  if (order.size() != shape.size()) {
    detail::fail<ShapeError>("{}: expected an order for each axis of shape {}, got {}", op(), shape, order);
  }
  const bool in_order = detail::is_row_major(shape, order);
  outputs_.emplace_back(dtype, shape, in_order ? detail::row_major_strides(shape) : detail::dense_strides(shape, order),
                        0);
}

void ShapeContext::add_elementwise_output(DType dtype) {
  Shape shape = input(0).shape;
  for (const RawTensor* other : inputs_.subspan(1)) {
    if (!other->shape.empty() && other->shape != shape && !detail::broadcast_with(shape, other->shape)) {
      detail::fail<ShapeError>("{}: cannot broadcast shape {} with {}", op(), shape, other->shape);
    }
  }
  const auto leader = std::find_if(inputs_.begin(), inputs_.end(), [&](const RawTensor* tensor) {
    return tensor->shape == shape && !repeats_elements(*tensor);
  });
  return leader == inputs_.end() ? add_output(dtype, shape) : add_output(dtype, shape, (*leader)->strides);
}

void ShapeContext::add_view(const Shape& shape, const Strides& strides, std::int64_t offset) {
  add_view(input(0).dtype, shape, strides, offset);
}

void ShapeContext::add_view(DType dtype, const Shape& shape, const Strides& strides, std::int64_t offset) {
  if (dtype != input(0).dtype && itemsize(dtype) > detail::alignment_of(input(0).dtype)) {
    detail::fail<DTypeError>("{}: cannot view {} as {}, whose elements would be misaligned", op(), input(0).dtype,
                             dtype);
  }
  detail::checked_size(op(), shape);
  outputs_.emplace_back(dtype, shape, strides, offset);
}

}  // namespace tenslet
