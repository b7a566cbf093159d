#include "backends/cpu/passes/passes.h"
#include "backends/cpu/passes/products.h"
#include "base/tailoring.h"
#include "compile/passes/passes.h"

namespace tenslet::detail::graph {
namespace {

void fuse_products(Graph& graph) {
  std::vector<Product> products = find_products(graph);
  fuse_epilogues(graph, products);
  pack_weights(graph, products);
}

}  // namespace

void lower_for_cpu(Graph& graph) {
  run_passes(graph, {if_kept({"pack_integers"}, fuse_integer_products), if_kept({"pack_weight"}, fuse_products),
                     isolate_outputs, fuse_elementwise_chains});
}

}  // namespace tenslet::detail::graph
