#include "onnx/export/builder.h"

#include <algorithm>

#include "base/fail.h"
#include "onnx/format/writer.h"
#include "tenslet/creation.h"

namespace tenslet::detail::exporting {
namespace {

DType result_dtype(std::string_view op, const Terms& inputs) {
  for (const std::string_view predicate :
       {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}) {
    if (op == predicate) return DType::boolean;
  }
  if (op == "ArgMax" || op == "ArgMin" || op == "Shape") return DType::int64;
  return inputs[op == "Where" ? 1 : 0].dtype;
}

}  // namespace

std::string Builder::fresh_name(std::string_view stem) {
  std::string name = text("{}_{}", stem, count_++);
  while (taken_.contains(name)) name += '_';
  return name;
}

Terms Builder::emit_several(std::string_view op, const Terms& inputs, std::size_t count, NodeAttributes attributes) {
  onnx::Node node{.op_type = std::string(op), .attributes = std::move(attributes)};
  for (const Term& input : inputs) node.inputs.push_back(input.name);
  Terms outputs;
  while (outputs.size() < count)
    outputs.push_back({node.outputs.emplace_back(fresh_name(op)), result_dtype(op, inputs)});
  node.name = node.outputs[0];
  graph.nodes.push_back(std::move(node));
  return outputs;
}

Term Builder::emit(std::string_view op, const Terms& inputs, NodeAttributes attributes) {
  return emit_several(op, inputs, 1, std::move(attributes))[0];
}

Term Builder::named_constant(std::string name, const Tensor& value) {
  graph.initializers.push_back({name, value.detach()});
  return {std::move(name), value.dtype()};
}

Term Builder::constant(const Tensor& value, std::string_view stem) { return named_constant(fresh_name(stem), value); }

Term Builder::integers(const Shape& values) {
  return constant(tensor(std::vector<std::int64_t>(values.begin(), values.end()), {std::ssize(values)}));
}

Term Builder::number(const Scalar& value, DType dtype) { return constant(full({}, value, dtype)); }

Term Builder::cast(const Term& x, DType dtype) {
  return x.dtype == dtype ? x : Term{emit("Cast", {x}, {{"to", onnx::code_of_dtype(dtype)}}).name, dtype};
}

Term Builder::transpose(const Term& x, const Axes& order) {
  return std::ranges::is_sorted(order) ? x : emit("Transpose", {x}, {{"perm", order}});
}

Term Builder::reduce(std::string_view op, const Term& x, const Axes& axes, bool keepdims) {
  return axes.empty() ? x : emit(op, {x, integers(axes)}, {{"keepdims", std::int64_t{keepdims}}});
}

Term Builder::reshape(const Term& x, const Shape& shape) {
  NodeAttributes attributes;
  if (std::ranges::count(shape, 0) > 0) attributes.push_back({"allowzero", std::int64_t{1}});
  return emit("Reshape", {x, integers(shape)}, std::move(attributes));
}

Term Builder::gather(const Term& x, const Tensor& indices, std::int64_t axis) {
  return emit("Gather", {x, constant(indices)}, {{"axis", axis}});
}

Term Builder::range(std::int64_t count) {
  return emit("Range", {number(0, DType::int64), number(count, DType::int64), number(1, DType::int64)});
}

Axes axis_range(std::int64_t begin, std::int64_t end) {
  Axes axes;
  for (std::int64_t axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace tenslet::detail::exporting
