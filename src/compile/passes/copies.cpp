#include <numeric>

#include "compile/passes/passes.h"
#include "core/copy.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::graph {
namespace {

bool is_plain_copy(const Node& node) { return node.op == &copy_op && node.inputs[0].dtype == node.output().dtype; }

}  // namespace

void remove_copies(Graph& graph) {
  std::vector<BufferId> original(graph.buffers.size());
  std::iota(original.begin(), original.end(), 0);
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    for (Value& input : node.inputs) input.buffer = original[input.buffer];
    if (node.op != &copy_op) continue;

    Value& source = node.inputs[0];
    if (const Node* const inner = graph.writer(source); inner != nullptr && is_plain_copy(*inner)) {
      if (const auto direct = seen_through(source, inner->output(), inner->inputs[0])) source = *direct;
    }
    const Value& result = node.output();
    if (is_plain_copy(node) && graph.device_of(source) == graph.device && graph.covers_buffer(source) &&
        same_steps(result.shape, result.strides, source.strides))
      original[result.buffer] = source.buffer;
  }
  for (Value& output : graph.outputs) output.buffer = original[output.buffer];
}

void isolate_outputs(Graph& graph) {
  std::vector<bool> is_taken(graph.buffers.size());
  for (Value& output : graph.outputs) {
    const bool is_own = graph.buffers[output.buffer].kind == Buffer::Kind::computed && !is_taken[output.buffer];
    if (is_own && graph.covers_buffer(output)) {
      is_taken[output.buffer] = true;
      continue;
    }
    output = graph.add_node(copy_op, CopyAttributes{.row_major = false}, {output}, {}).output();
    // Even a constant is copied at each run, since the caller may write to the result.
    graph.buffers[output.buffer].kind = Buffer::Kind::computed;
  }
}

}  // namespace tenslet::detail::graph
