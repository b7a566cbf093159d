// Reading the recorded graph, and drawing it.

#include <map>
#include <set>
#include <vector>

#include "base/fail.h"
#include "core/tape.h"
#include "tenslet/autograd.h"

namespace tenslet {

struct detail::GraphAccess {
  static GraphNode make(std::shared_ptr<Node> node) { return GraphNode(std::move(node)); }
};

namespace {

using detail::Node;
using detail::text;

std::optional<GraphNode> as_op(const std::shared_ptr<Node>& node) {
  return node && node->op != nullptr ? std::optional(detail::GraphAccess::make(node)) : std::nullopt;
}

std::string escaped(std::string_view label) {
  std::string result;
  for (const char letter : label) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result;
}

/// Draws ops as boxes and tensors as ellipses, with leaves filled and constants dashed.
class DotWriter {
 public:
  std::string write(const Tensor& tensor) {
    output_ = "digraph gradients {\n";
    if (tensor.requires_grad()) {
      value_name(detail::grad_state(tensor)->edge);
    } else {
      constant_name(Node::TapeValue(tensor));
    }
    while (!pending_.empty()) {
      const Node* const node = pending_.back();
      pending_.pop_back();
      write_op(*node);
    }
    return output_ + "}\n";
  }

 private:
  void write_value(const std::string& name, const Node::TapeValue& value, std::string_view style) {
    output_ += text("  {} [label=\"#{}\\n{} {}\"{}];\n", name, value.id, value.spec.dtype, value.spec.shape, style);
  }

  std::string constant_name(const Node::TapeValue& value) {
    std::string name = text("constant{}", value.id);
    if (constants_.insert(value.id).second) write_value(name, value, ", style=dashed");
    return name;
  }

  /// A tensor that is written in place keeps its id, so values are named after the node that made them.
  std::string value_name(const detail::Edge& edge) {
    const Node& node = *edge.node;
    const auto [entry, is_new] = numbers_.emplace(&node, numbers_.size());
    const auto name = [number = entry->second](std::size_t output) { return text("value{}_{}", number, output); };
    for (std::size_t output = 0; is_new && output < node.outputs.size(); ++output) {
      write_value(name(output), node.outputs[output], node.op == nullptr ? ", style=filled" : "");
      if (node.op != nullptr) output_ += text("  op{} -> {};\n", entry->second, name(output));
    }
    if (is_new && node.op != nullptr) pending_.push_back(&node);
    return name(edge.output);
  }

  void write_op(const Node& node) {
    const std::size_t number = numbers_.at(&node);
    const std::string attributes = node.attributes.to_string();
    output_ += text("  op{} [label=\"{}{}{}\", shape=box];\n", number, escaped(node.name()),
                    attributes.empty() ? "" : "\\n", escaped(attributes));
    for (const Node::Input& input : node.inputs) {
      const std::string source = input.edge.node ? value_name(input.edge) : constant_name(input);
      output_ += text("  {} -> op{};\n", source, number);
    }
  }

  std::string output_;
  std::map<const Node*, std::size_t> numbers_;
  std::set<std::uint64_t> constants_;
  std::vector<const Node*> pending_;
};

}  // namespace

std::string GraphNode::op() const { return std::string(node_->name()); }
std::string GraphNode::attributes() const { return node_->attributes.to_string(); }

std::vector<GraphValue> GraphNode::inputs() const {
  std::vector<GraphValue> values;
  for (const Node::Input& input : node_->inputs) {
    values.push_back(
        {input.id, input.spec.shape, input.spec.dtype, input.edge.node != nullptr, as_op(input.edge.node)});
  }
  return values;
}

std::vector<GraphValue> GraphNode::outputs() const {
  std::vector<GraphValue> values;
  for (const Node::Output& output : node_->outputs) {
    values.push_back({output.id, output.spec.shape, output.spec.dtype, is_inexact(output.spec.dtype), *this});
  }
  return values;
}

std::optional<GraphNode> grad_fn(const Tensor& tensor) {
  return tensor.requires_grad() ? as_op(detail::grad_state(tensor)->edge.node) : std::nullopt;
}

std::string to_dot(const Tensor& tensor) { return DotWriter().write(tensor); }

}  // namespace tenslet
