#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/format/source.h"

// The one way to add nodes and constants to an ONNX graph. The exporter, the Paddle translator and the rewriter all
// use it. It gives each new value a unique name, and tracks dtypes so that needless casts are left out.

namespace tenslet::detail::onnx {

/// A value of the graph. One without a name leaves out an optional input.
struct Term {
  std::string name = {};
  DType dtype = DType::float32;
  /// A node's output gets the rank of its first input. A caller that relies on ranks corrects that with `with_rank`.
  std::int64_t rank = 0;

  Term with_rank(std::int64_t other) const { return {name, dtype, other}; }
};

using Terms = std::vector<Term>;
using NodeAttributes = std::vector<Attribute>;

/// The names that a model's values have, in all of its graphs. The same calls give the same names.
class ValueNames {
 public:
  /// Returns false if the name is taken already.
  bool reserve(const std::string& name) { return last_suffixes_.emplace(name, 0).second; }
  /// Takes `wanted`, or if that is taken, `wanted` with a numeric suffix.
  std::string unique(const std::string& wanted);
  /// Takes a name such as "Add_7", whose number counts the calls.
  std::string numbered(std::string_view stem);

 private:
  std::unordered_map<std::string, std::int64_t> last_suffixes_;
  std::size_t count_ = 0;
};

struct BuilderOptions {
  /// What new values are named after. If it is empty, they are numbered after their operators.
  std::string name = {};
  /// Whether a node takes the name of its first output, or has none.
  bool names_nodes = true;
  /// Whether a constant becomes a Constant node, or an initializer.
  bool constants_are_nodes = false;
};

/// A cheap handle that appends to a graph. The graph and the names must outlive it.
class Builder {
 public:
  Builder(Graph& graph, ValueNames& names, BuilderOptions options = {})
      : graph_(&graph), names_(&names), options_(std::move(options)) {}

  Graph& graph() const { return *graph_; }

  /// Appends a node, and returns its only output, with the dtype that the operator gives.
  Term emit(std::string_view op, const Terms& inputs, NodeAttributes attributes = {});
  Terms emit_several(std::string_view op, const Terms& inputs, std::size_t count, NodeAttributes attributes = {});
  /// Appends a node whose outputs have names already. The reference lasts until the next node is appended.
  Node& emit_as(std::vector<std::string> outputs, std::string_view op, const Terms& inputs,
                NodeAttributes attributes = {});

  /// `stem` starts the name, unless the options give one.
  Term constant(const Tensor& value, std::string_view stem = fixed_constant_stem);
  Term named_constant(std::string name, const Tensor& value);
  /// A constant vector of int64.
  Term integers(const Shape& values);
  /// A constant of rank 0.
  Term number(const Scalar& value, DType dtype);

  /// These three add no node where there is nothing to do.
  Term cast(const Term& x, DType dtype);
  Term transpose(const Term& x, const Axes& order);
  /// It passes the axes as an input, which most reductions take only from opset 18.
  Term reduce(std::string_view op, const Term& x, const Axes& axes, bool keepdims);

  Term reshape(const Term& x, const Shape& shape);
  Term expand(const Term& x, const Shape& shape) { return emit("Expand", {x, integers(shape)}); }
  Term gather(const Term& x, const Tensor& indices, std::int64_t axis);
  /// The int64 from 0 up to `count`.
  Term range(std::int64_t count);
  /// A binary operator of `x` and a number of its dtype.
  Term with_number(std::string_view op, const Term& x, const Scalar& value) {
    return emit(op, {x, number(value, x.dtype)});
  }

 protected:
  const BuilderOptions& options() const { return options_; }

 private:
  Graph* graph_;
  ValueNames* names_;
  BuilderOptions options_;
};

/// The integers from `begin` up to `end`.
Axes axis_range(std::int64_t begin, std::int64_t end);

}  // namespace tenslet::detail::onnx
