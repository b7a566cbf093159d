// Assignment and in-place arithmetic, and how autograd records them.

#include "ops/in_place.h"

#include <array>

#include "base/cast.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/copy.h"
#include "core/tape.h"
#include "core/write.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "ops/binary.h"
#include "ops/partial_gradient.h"
#include "ops/strided.h"
#include "tenslet/autograd.h"
#include "tenslet/matmul.h"

namespace tenslet {
namespace {

using namespace detail;

/// The gradient inside the overwritten region goes to the value, and the rest goes to the root's old contents.
void overwrite_gradient(GradientContext& context) {
  const auto& region = context.attributes<ViewLayout>();
  const ViewLayout root{context.input_spec(0).shape, context.input_spec(0).strides};
  Tensor whole;
  Tensor written;
  if (is_dense(context.input_spec(0))) {
    whole = take_arrived_gradient(context);
    written = strided_view(whole, region);
  } else {
    const StorageWindow window({root, region});
    const Tensor memory = window.scatter(context.grad(), root);
    whole = window.view(memory, root);
    written = window.view(memory, region);
  }
  if (context.needs(1)) context.set(1, written.copy());
  if (context.needs(0)) {
    written.assign(0);
    context.set(0, std::move(whole));
  }
}

/// The tape's op for a write to part of a root. Its inputs are the root before the write, and the value.
constinit const OpDef overwrite_op{.name = "assign", .input_count = 2, .gradient = overwrite_gradient};

/// Whether autograd must record a write. Throws if it must but cannot.
bool must_record_write(std::string_view op, const Tensor& destination, const Tensor& value) {
  if (!grad_enabled || !is_inexact(destination.dtype())) return false;
  const Tensor& root = root_of(destination);
  if (root.requires_grad() && root.is_leaf()) {
    fail<AutogradError>("{}: cannot write to a leaf that requires gradients, or to a view of one; write under no_grad",
                        op);
  }
  if ((!must_record(op, {&value, 1}) && !root.requires_grad()) || destination.size() == 0) return false;

  if (destination.dtype() != root.dtype()) {
    fail<AutogradError>("{}: cannot record a write to the real or imaginary part of a tensor; build it with complex",
                        op);
  }
  const OffsetRange outer = checked_span(op, root.shape(), root.strides());
  const OffsetRange inner = checked_span(op, destination.shape(), destination.strides());
  const std::int64_t offset = destination.offset() - root.offset();
  if (overlaps_itself(root.shape(), root.strides()) || offset + inner.low < outer.low ||
      offset + inner.high > outer.high) {
    fail<AutogradError>("{}: cannot record a write to a view whose base overlaps itself or does not contain it", op);
  }
  return true;
}

void record_assignment(const Tensor& destination, const Tensor& value) {
  const Tensor& root = root_of(destination);
  if (same_tensor(root, destination) && value.requires_grad()) return record_write(root, copy_op, {}, {&value, 1});
  record_write(root, overwrite_op, region_in_root(destination), std::array{root, value});
}

/// Does the write. The caller has made the checks, and `value` broadcasts to the destination.
void write(const Tensor& destination, const Tensor& value, bool recorded) {
  const RawTensor& to = impl_of(destination).raw;
  const RawTensor& from = impl_of(value).raw;
  if (!same_elements(to, from)) {
    spare_saved_neighbours(destination);
    copy_into(destination, may_overlap(to, from) ? value.detach().copy() : value);
  }
  destination.mark_changed();
  if (recorded) record_assignment(destination, value);
}

void check_result_fits(std::string_view op, const Tensor& destination, const TensorSpec& result) {
  if (result.shape != destination.shape()) {
    fail<ShapeError>("{}: cannot write a result of shape {} in place to shape {}", op, result.shape,
                     destination.shape());
  }
  if (kind_of(result.dtype) > kind_of(destination.dtype())) {
    fail<DTypeError>("{}: cannot write a {} result in place to a tensor of {}", op, result.dtype, destination.dtype());
  }
}

/// Copies an input that aliases the destination, since the value saved for the backward pass must not be overwritten.
Tensor kept_apart(const Tensor& input, const Tensor& destination) {
  return input.shares_storage(destination) ? input.copy() : input;
}

void run_over(Call& call, const Tensor& destination) {
  spare_saved_neighbours(destination);
  call.run_into(list_of(destination));
  destination.mark_changed();
}

Tensor& update(const BinaryOp& binary, Tensor& destination, Operand& value) {
  const OpDef& op = binary.definition;
  check_writable(op.name, destination);
  Operand current = destination;
  Attributes attributes;
  TensorList inputs = binary.inputs(current, value, attributes);
  Call call(op, attributes, inputs);
  const TensorSpec& result = call.declared_outputs()[0].spec;
  check_result_fits(op.name, destination, result);
  const bool recorded = must_record_update(op.name, destination, inputs[1]);
  if (!recorded && result.dtype == destination.dtype()) {
    run_over(call, destination);
    return destination;
  }
  if (recorded && op.keep != Keep::nothing) {
    for (Tensor& input : inputs) input = kept_apart(input, destination);
  }
  write(destination, apply_one(op, attributes, std::move(inputs)), recorded);
  return destination;
}

}  // namespace

void detail::apply_in_place(const OpDef& op, const Attributes& attributes, const TensorList& inputs) {
  Call call(op, attributes, inputs);
  if (call.declared_outputs()[0].spec.dtype == inputs[0].dtype()) return run_over(call, inputs[0]);
  write(inputs[0], apply_one(op, attributes, inputs), false);
}

ViewLayout detail::region_in_root(const Tensor& tensor) {
  return {tensor.shape(), tensor.strides(), tensor.offset() - root_of(tensor).offset()};
}

void detail::record_write(const Tensor& root, const OpDef& op, const Attributes& attributes,
                          std::span<const Tensor> inputs) {
  record(op, attributes, inputs, {&root, 1});
  ++impl_of(root).epoch;
}

Tensor detail::written_value(std::string_view op, Operand value, DType dtype, std::int64_t rank) {
  if (value.is_scalar()) {
    check_scalar_fits(op, value.scalar(), dtype);
    return scalar_tensor(value.scalar(), dtype);
  }
  Tensor source = std::move(value).tensor();
  if (!is_convertible(source.dtype(), dtype)) check_real(op, source.dtype());
  while (source.ndim() > rank && source.size(0) == 1) source = source.squeeze(0);
  return source;
}

bool detail::must_record_update(std::string_view op, const Tensor& destination, const Tensor& value) {
  if (!must_record_write(op, destination, value)) return false;
  if (!must_record(op, {&destination, 1}) && root_of(destination).requires_grad()) {
    fail<AutogradError>("{}: the view was taken while gradients were not recorded; take it again", op);
  }
  return true;
}

Tensor& Tensor::assign(Operand value) {
  check_writable("assign", *this);
  const Tensor source = written_value("assign", std::move(value), dtype(), ndim());
  if (!broadcasts_to(source.shape(), shape()))
    fail<ShapeError>("assign: cannot broadcast shape {} to {}", source.shape(), shape());
  write(*this, source, must_record_write("assign", *this, source));
  return *this;
}

Tensor& Tensor::operator+=(Operand value) { return update(add_op, *this, value); }
Tensor& Tensor::operator-=(Operand value) { return update(subtract_op, *this, value); }
Tensor& Tensor::operator*=(Operand value) { return update(multiply_op, *this, value); }
Tensor& Tensor::operator/=(Operand value) { return update(divide_op, *this, value); }
Tensor& Tensor::operator%=(Operand value) { return update(remainder_op, *this, value); }
Tensor& Tensor::operator&=(Operand value) { return update(bitwise_and_op, *this, value); }
Tensor& Tensor::operator|=(Operand value) { return update(bitwise_or_op, *this, value); }
Tensor& Tensor::operator^=(Operand value) { return update(bitwise_xor_op, *this, value); }
Tensor& Tensor::operator<<=(Operand value) { return update(bitwise_left_shift_op, *this, value); }
Tensor& Tensor::operator>>=(Operand value) { return update(bitwise_right_shift_op, *this, value); }
Tensor& Tensor::floor_divide_in_place(Operand value) { return update(floor_divide_op, *this, value); }
Tensor& Tensor::pow_in_place(Operand value) { return update(pow_op, *this, value); }

Tensor& Tensor::matmul_in_place(const Tensor& value) {
  check_writable("matmul", *this);
  const bool recorded = must_record_update("matmul", *this, value);
  const Tensor product = recorded ? matmul(copy(), kept_apart(value, *this)) : matmul(*this, value);
  check_result_fits("matmul", *this, impl_of(product).raw);
  write(*this, product, recorded);
  return *this;
}

}  // namespace tenslet
