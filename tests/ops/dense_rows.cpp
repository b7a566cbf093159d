#include "base/dtype_dispatch.h"
#include "ops/nn/dense.h"
#include "ops/op_rows.h"
#include "tenslet/nn/dense.h"
#include "tenslet/nn/dense_attributes.h"
#include "tenslet/nn/losses.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;

/// A class on axis 1 for each other position, with class 1 to be ignored.
Tensor classes_for(X logits) {
  Generator source(3);
  return random::integers(0, logits.size(1), logits.select(1, 0).shape(), {.generator = &source});
}

OpRow layer(const char* name, std::size_t arity, std::size_t rank, double ulps, Tensor (*function)(In),
            bool differentiable = true) {
  return {name,     arity,    [function](In in) { return TensorList{function(in)}; },
          floating, {-1, 1},  ulps,
          rank,     rank > 0, differentiable,
          false};
}

Tensor matrix_of(X x) { return x.reshape({-1, x.size(-1)}); }

/// The fused gradient of an activation.
OpRow fused(const char* name, double ulps) {
  const auto call = [name](In in) { return apply(KernelRegistry::global().op(name), {}, in); };
  return {name, 2, call, every, ordinary, ulps, 0, false, false, false};
}

}  // namespace

std::vector<OpRow> dense_rows() {
  detail::register_dense();
  return {
      layer("linear", 2, 1, 64, [](In in) { return F::linear(in[0], matrix_of(in[1])); }),
      layer("linear biased", 3, 2, 64,
            [](In in) { return F::linear(in[0], matrix_of(in[1]), matrix_of(in[2]).select(1, 0)); }),
      layer("dropout", 1, 0, 1,
            [](In in) {
              Generator source(9, 2);
              return F::dropout(in[0], {.p = 0.3, .generator = &source});
            }),
      layer("dropout counter", 1, 0, 1,
            [](In in) {
              return apply(KernelRegistry::global().op("dropout"), DropoutAttributes{0.3},
                           {in[0], counter_of(9, 2)})[0];
            }),
      layer("cross_entropy", 1, 2, 8,
            [](In in) {
              return F::cross_entropy(in[0], classes_for(in[0]), {.ignore_index = 1, .reduction = nn::Reduction::none});
            }),
      layer(
          "cross_entropy_backward", 1, 2, 8,
          [](In in) {
            const Tensor logits = matrix_of(in[0]);
            const Tensor gradient = real(logits).select(1, 0).astype(detail::computed_dtype(real(logits).dtype()));
            return apply(KernelRegistry::global().op("cross_entropy_backward"), CrossEntropyAttributes{1},
                         {logits, classes_for(logits), gradient})[0];
          },
          false),
      fused("relu_backward", 0),
      fused("sigmoid_backward", 0),
      fused("tanh_backward", 0),
      fused("gelu_backward", 8),
      fused("log_softmax_backward", 4),
  };
}

}  // namespace tenslet::testing
