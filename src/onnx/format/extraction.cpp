#include "onnx/format/extraction.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace tenslet::detail::onnx {
namespace {

using Names = std::vector<std::string_view>;

std::unordered_set<std::string_view> defined_in(const Graph& graph) {
  std::unordered_set<std::string_view> known;
  for (const Declaration& input : graph.inputs) known.insert(input.name);
  for (const Initializer& initializer : graph.initializers) known.insert(initializer.name);
  for (const Node& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  return known;
}

/// Adds the values of enclosing graphs that a graph uses.
void add_captures(const Graph& graph, Names& names) {
  std::unordered_set<std::string_view> known = defined_in(graph);
  const auto use = [&](std::string_view name) {
    if (known.insert(name).second) names.push_back(name);
  };
  for (const Node& node : graph.nodes) {
    for (const std::string_view name : reads_of(node)) use(name);
  }
  for (const Declaration& output : graph.outputs) use(output.name);
}

/// A depth-first search from nodes to those that they read, on a stack of its own.
class DependencySearch {
 public:
  explicit DependencySearch(const std::vector<Node>& nodes) : nodes_(&nodes), is_seen_(nodes.size()) {
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      for (const std::string& name : nodes[index].outputs) producers_.try_emplace(name, index);
    }
    producers_.erase("");
  }

  void need_node(std::size_t index) {
    open(index);
    finish();
  }
  void need_value(std::string_view name) {
    open_producer(name);
    finish();
  }

  bool is_needed(std::size_t index) const { return is_seen_[index]; }
  bool is_needed(std::string_view name) const { return values_.contains(name); }
  /// The needed nodes, each after those that it reads.
  const std::vector<std::size_t>& order() const { return order_; }

 private:
  struct Visit {
    std::size_t node;
    Names unread;
  };

  void open(std::size_t index) {
    if (is_seen_[index]) return;
    is_seen_[index] = true;
    stack_.push_back({index, reads_of((*nodes_)[index])});
  }

  void open_producer(std::string_view name) {
    values_.insert(name);
    if (const auto found = producers_.find(name); found != producers_.end()) open(found->second);
  }

  void finish() {
    while (!stack_.empty()) {
      Visit& top = stack_.back();
      if (top.unread.empty()) {
        order_.push_back(top.node);
        stack_.pop_back();
        continue;
      }
      const std::string_view name = top.unread.back();
      top.unread.pop_back();
      open_producer(name);
    }
  }

  const std::vector<Node>* nodes_;
  std::unordered_map<std::string_view, std::size_t> producers_;
  std::vector<bool> is_seen_;
  std::unordered_set<std::string_view> values_;
  std::vector<Visit> stack_;
  std::vector<std::size_t> order_;
};

std::vector<Node> sorted(const std::vector<Node>& nodes) {
  DependencySearch search(nodes);
  for (std::size_t index = 0; index < nodes.size(); ++index) search.need_node(index);
  std::vector<Node> result;
  result.reserve(nodes.size());
  for (const std::size_t index : search.order()) {
    for (Attribute& attribute : result.emplace_back(nodes[index]).attributes) {
      auto* const graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value);
      if (graph == nullptr) continue;
      *graph = std::make_shared<Graph>(**graph);
      (*graph)->nodes = sorted((*graph)->nodes);
    }
  }
  return result;
}

}  // namespace

Names reads_of(const Node& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const Attribute& attribute : node.attributes) {
    if (const auto* const graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value)) add_captures(**graph, names);
  }
  return names;
}

SourceModel sorted(const SourceModel& model) {
  SourceModel result = model;
  result.graph.nodes = sorted(model.graph.nodes);
  for (Function& function : result.functions) function.nodes = sorted(function.nodes);
  return result;
}

void drop_unneeded(Graph& graph) {
  DependencySearch search(graph.nodes);
  for (const Declaration& output : graph.outputs) search.need_value(output.name);
  for (const Annotation& annotation : graph.annotations) {
    if (!search.is_needed(annotation.value)) continue;
    for (const std::string& name : annotation.parameters) search.need_value(name);
  }
  std::unordered_set<std::string> dropped;
  for (const Initializer& initializer : graph.initializers) {
    if (!search.is_needed(initializer.name)) dropped.insert(initializer.name);
  }
  std::erase_if(graph.initializers, [&](const Initializer& each) { return dropped.contains(each.name); });
  std::erase_if(graph.inputs, [&](const Declaration& each) { return dropped.contains(each.name); });

  std::vector<Node> kept;
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    if (search.is_needed(index)) kept.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(kept);

  const std::unordered_set<std::string_view> defined = defined_in(graph);
  std::erase_if(graph.inner_values, [&](const Declaration& each) { return !defined.contains(each.name); });
  std::erase_if(graph.annotations, [&](const Annotation& each) {
    const auto is_gone = [&](const std::string& name) { return dropped.contains(name); };
    return !defined.contains(each.value) || std::ranges::any_of(each.parameters, is_gone);
  });
}

SourceModel extracted(const SourceModel& model, std::vector<Declaration> outputs) {
  SourceModel result = model;
  result.training_notes.clear();
  std::vector<Declaration>& inner_values = result.graph.inner_values;
  std::ranges::move(std::exchange(result.graph.outputs, std::move(outputs)), std::back_inserter(inner_values));
  std::unordered_set<std::string_view> names;
  for (const Declaration& output : result.graph.outputs) names.insert(output.name);
  std::erase_if(inner_values, [&](const Declaration& each) { return names.contains(each.name); });
  drop_unneeded(result.graph);
  return result;
}

}  // namespace tenslet::detail::onnx
