#include "onnx/format/builder.h"

#include <algorithm>

#include "base/fail.h"
#include "tenslet/creation.h"

namespace tenslet::detail::onnx {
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

std::string ValueNames::unique(const std::string& wanted) {
  std::string name = wanted;
  while (!reserve(name)) name = text("{}_{}", wanted, ++last_suffixes_[wanted]);
  return name;
}

std::string ValueNames::numbered(std::string_view stem) { return unique(text("{}_{}", stem, count_++)); }

Node& Builder::emit_as(std::vector<std::string> outputs, std::string_view op, const Terms& inputs,
                       NodeAttributes attributes) {
  Node node{.op_type = std::string(op), .outputs = std::move(outputs), .attributes = std::move(attributes)};
  for (const Term& input : inputs) node.inputs.push_back(input.name);
  if (options_.names_nodes) node.name = node.outputs[0];
  return graph_->nodes.emplace_back(std::move(node));
}

Terms Builder::emit_several(std::string_view op, const Terms& inputs, std::size_t count, NodeAttributes attributes) {
  std::vector<std::string> names;
  Terms outputs;
  while (outputs.size() < count) {
    names.push_back(options_.name.empty() ? names_->numbered(op) : names_->unique(options_.name));
    outputs.push_back({names.back(), result_dtype(op, inputs), inputs[0].rank});
  }
  emit_as(std::move(names), op, inputs, std::move(attributes));
  return outputs;
}

Term Builder::emit(std::string_view op, const Terms& inputs, NodeAttributes attributes) {
  return emit_several(op, inputs, 1, std::move(attributes))[0];
}

Term Builder::named_constant(std::string name, const Tensor& value) {
  if (options_.constants_are_nodes) {
    emit_as({name}, "Constant", {}, {{"value", value.detach()}});
  } else {
    graph_->initializers.push_back({name, value.detach()});
  }
  return {std::move(name), value.dtype(), value.ndim()};
}

Term Builder::constant(const Tensor& value, std::string_view stem) {
  if (options_.name.empty()) return named_constant(names_->numbered(stem), value);
  // The suffix leaves the plain name to the node that reads the constant.
  return named_constant(names_->unique(options_.name + (options_.constants_are_nodes ? "_constant" : "")), value);
}

Term Builder::integers(const Shape& values) {
  return constant(tensor(std::vector<std::int64_t>(values.begin(), values.end()), {std::ssize(values)}));
}

Term Builder::number(const Scalar& value, DType dtype) { return constant(full({}, value, dtype)); }

Term Builder::cast(const Term& x, DType dtype) {
  return x.dtype == dtype ? x : Term{emit("Cast", {x}, {{"to", code_of_dtype(dtype)}}).name, dtype, x.rank};
}

Term Builder::transpose(const Term& x, const Axes& order) {
  return order == axis_range(0, std::ssize(order)) ? x : emit("Transpose", {x}, {{"perm", order}});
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

}  // namespace tenslet::detail::onnx
