#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/format/source.h"

namespace tenslet::detail::exporting {

/// The version of the standard operators that are written.
inline constexpr std::int64_t opset = 18;

/// A value of the ONNX graph. One without a name leaves out an optional input.
struct Term {
  std::string name = {};
  DType dtype = DType::float32;
};

using Terms = std::vector<Term>;
using NodeAttributes = std::vector<onnx::Attribute>;

/// Appends nodes and initializers to a graph, and names their values. The same calls give the same names.
class Builder {
 public:
  /// No value is given one of these names, unless by `named_constant`.
  explicit Builder(std::set<std::string> reserved) : taken_(std::move(reserved)) {}

  /// A node's only output, with the dtype that the operator gives.
  Term emit(std::string_view op, const Terms& inputs, NodeAttributes attributes = {});
  Terms emit_several(std::string_view op, const Terms& inputs, std::size_t count, NodeAttributes attributes = {});

  Term constant(const Tensor& value, std::string_view stem = onnx::fixed_constant_stem);
  Term named_constant(std::string name, const Tensor& value);
  /// A vector of int64.
  Term integers(const Shape& values);
  /// A tensor with no axes.
  Term number(const Scalar& value, DType dtype);

  /// These three add no node where there is nothing to do.
  Term cast(const Term& x, DType dtype);
  Term transpose(const Term& x, const Axes& order);
  Term reduce(std::string_view op, const Term& x, const Axes& axes, bool keepdims);

  Term reshape(const Term& x, const Shape& shape);
  Term expand(const Term& x, const Shape& shape) { return emit("Expand", {x, integers(shape)}); }
  Term gather(const Term& x, const Tensor& indices, std::int64_t axis);
  /// The int64 from 0 up to `count`.
  Term range(std::int64_t count);
  /// An operator of `x` and a number of its dtype.
  Term with_number(std::string_view op, const Term& x, const Scalar& value) {
    return emit(op, {x, number(value, x.dtype)});
  }

  onnx::Graph graph;

 private:
  std::string fresh_name(std::string_view stem);

  std::set<std::string> taken_;
  std::size_t count_ = 0;
};

/// The integers from `begin` up to `end`.
Axes axis_range(std::int64_t begin, std::int64_t end);

}  // namespace tenslet::detail::exporting
