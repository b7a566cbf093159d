#include "base/tailoring.h"
#include "compile/passes/passes.h"
#include "compile/passes/products.h"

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
  for (const auto pass :
       {share_common_subexpressions, recognise_activations, if_kept({"layer_norm"}, recognise_layer_norms),
        if_kept({"scaled_dot_product_attention"}, recognise_attention), remove_copies,
        if_kept({"channel_norm"}, fold_batch_norms), if_kept({"dequantize"}, gather_before_dequantizing),
        if_kept({"pack_integers"}, fuse_integer_products), if_kept({"pack_weight"}, fuse_products), isolate_outputs,
        fuse_elementwise_chains}) {
    if (pass == nullptr) continue;
    pass(graph);
    eliminate_dead_code(graph);
  }
}

}  // namespace tenslet::detail::graph
