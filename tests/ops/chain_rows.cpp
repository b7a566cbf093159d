#include "ops/op_rows.h"
#include "support/chains.h"

namespace tenslet::testing {

std::vector<OpRow> chain_rows() {
  detail::register_chain();
  const auto call = [](In in) {
    ChainRecorder chain(in);
    const std::size_t sum = chain.add("add", {0, 1});
    const std::size_t differs = chain.add("not_equal", {sum, 2});
    chain.add("where", {differs, sum, chain.cast(differs, DType::uint8)});
    return TensorList{chain.fused()};
  };
  return {{.name = "elementwise_chain", .arity = 3, .function = call, .differentiable = false}};
}

}  // namespace tenslet::testing
