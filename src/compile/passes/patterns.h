#pragma once

#include <optional>
#include <string_view>

#include "compile/graph.h"

// What the passes that recognise patterns share. Patterns are of float32 or float64 arithmetic, which a fused op does
// at least as accurately.

namespace tenslet::detail::graph {

/// The registered op of that name.
const OpDef& op_named(std::string_view name);

/// Whether a node computes in float32 or float64, from operands of that dtype.
bool is_plain_arithmetic(const Node& node);

/// The producer of a value, if it is such a node and has that op.
Node* arithmetic_producer(Graph& graph, const Value& value, std::string_view op);

/// Whether an elementwise node finds each element of the input where its output has it, in a buffer as large.
bool is_aligned(const Graph& graph, const Node& node, const Value& input);

/// An element for each channel, if an operand of an elementwise node varies along the output's channels alone. They are
/// its fastest axis.
std::optional<Value> channel_vector(const Node& node, const Value& operand, std::int64_t channels);

/// Whether two numbers agree as far as a constant that was printed and stored as a float can.
bool is_about(double value, double expected);

/// `x * scale + shift`.
struct Affine {
  Value x;
  double scale = 1;
  double shift = 0;
};

/// What one node does, if it adds, subtracts, multiplies or divides by a finite number, and keeps the shape.
std::optional<Affine> affine_step(Graph& graph, const Node& node);

/// The value as an affine function of the earliest one that a few such steps lead back to, or of `stop`.
Affine as_affine(Graph& graph, const Value& value, const Value* stop = nullptr);

}  // namespace tenslet::detail::graph
