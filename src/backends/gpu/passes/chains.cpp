#include <algorithm>

#include "backends/gpu/ops/formula.h"
#include "backends/gpu/passes/passes.h"
#include "compile/passes/passes.h"
#include "core/backend.h"
#include "core/copy.h"
#include "ops/chain_op.h"

namespace tenslet::detail::gpu {
namespace {

using graph::Graph;
using graph::Node;
using graph::NodeId;
using graph::Value;

/// All that OpenCL promises for a kernel's arguments.
constexpr std::size_t argument_bytes = 1024;

/// The share of those that a step may need, with indices of 64 bits. Its first operand is another step's result, or
/// else the one input that every chain has.
double share_of_arguments(const Node& node) {
  const std::size_t rank = std::max<std::size_t>(node.output().shape.size(), 4);
  // A buffer, an offset, a step within a pack, and a step for each axis.
  const std::size_t operand_bytes = 8 * (3 + rank);
  // That one input, the output, and the counts and divisors of the walks.
  const std::size_t fixed_bytes = 2 * operand_bytes + 8 * (rank + 8);
  const std::size_t own_bytes = node.inputs.size() == 1 ? sizeof(double) : (node.inputs.size() - 1) * operand_bytes;
  return static_cast<double>(own_bytes) / static_cast<double>(argument_bytes - fixed_bytes);
}

}  // namespace

void fuse_chains(Graph& graph) {
  const Backend& backend = backend_of(graph.device, "compile");
  fuse_elementwise_chains(graph, [&](const Node& node) {
    const auto is_supported = [&](const Value& input) { return backend.supports(input.dtype); };
    const bool can_fuse = (node.op == &copy_op || find_elementwise_op(node.op->name, node.kernel_dtype) != nullptr) &&
                          backend.supports(node.kernel_dtype) && std::ranges::all_of(node.inputs, is_supported);
    return can_fuse ? std::max(share_of_arguments(node), 1.0 / max_chain_steps) : 2;
  });
  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    if (node.op != &elementwise_chain_op) continue;
    ChainAttributes attributes = node.attributes.as<ChainAttributes>();
    std::vector<DType> dtypes;
    for (const Value& input : node.inputs) dtypes.push_back(input.dtype);
    attributes.generated = &chain_formula(attributes.steps, dtypes);
    node.attributes = std::move(attributes);
  }
}

}  // namespace tenslet::detail::gpu
