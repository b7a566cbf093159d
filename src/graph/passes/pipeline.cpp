#include "graph/passes/passes.h"
#include "graph/passes/products.h"

namespace tenslet::detail::graph {
namespace {

void fuse_products(Graph& graph) {
  std::vector<Product> products = find_products(graph);
  fuse_epilogues(graph, products);
  pack_weights(graph, products);
}

}  // namespace

void optimize(Graph& graph) {
  eliminate_dead_code(graph);
  for (const auto pass : {share_common_subexpressions, recognise_activations, recognise_layer_norms,
                          recognise_attention, remove_copies, fold_batch_norms, gather_before_dequantizing,
                          fuse_integer_products, fuse_products, isolate_outputs, fuse_elementwise_chains}) {
    pass(graph);
    eliminate_dead_code(graph);
  }
}

}  // namespace tenslet::detail::graph
