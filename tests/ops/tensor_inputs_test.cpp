// Numbers that change from call to call, given as tensors, give the bits that they give as attributes.

#include <tenslet/nn.h>
#include <tenslet/nn/dense_attributes.h>
#include <tenslet/nn/normalization_attributes.h>
#include <tenslet/op_attributes.h>
#include <tenslet/optim_attributes.h>

#include "ops/op_rows.h"
#include "support/checks.h"

namespace tenslet::testing {
namespace {

class TensorInputs : public ::testing::TestWithParam<const char*> {
 protected:
  TensorInputs() {
    nn::register_ops();
    KernelRegistry::global().prefer(GetParam());
  }

  static TensorList run(const char* op, const Attributes& attributes, const TensorList& inputs) {
    return apply(KernelRegistry::global().op(op), attributes, inputs);
  }

  static Tensor waves(const Shape& shape, DType dtype = DType::float32) {
    return sin(arange(TensorSpec{.shape = shape}.size())).reshape(shape).astype(dtype);
  }

  static constexpr std::uint64_t seed = UINT64_MAX - 5;
  /// With an attribute of 2, it gives draw 2^40 + 2.
  const Tensor counter = counter_of(seed, 1ULL << 40U);
  static constexpr std::uint64_t draw = (1ULL << 40U) + 2;

 private:
  Settings settings_;
};

TEST_P(TensorInputs, RandomOpsTakeACounter) {
  for (const auto& [op, dtype] : {std::pair{"uniform", DType::float16},
                                  {"normal", DType::float32},
                                  {"normal", DType::float64},
                                  {"integers", DType::int8},
                                  {"permutation", DType::int64}}) {
    EXPECT_TRUE(agrees(run(op, RandomAttributes{{1000}, dtype, 1, 90, 7, 2}, {counter})[0],
                       run(op, RandomAttributes{{1000}, dtype, 1, 90, seed, draw}, {})[0]))
        << op;
  }
  EXPECT_ERROR(DTypeError, "uniform: expected a counter of uint64", run("uniform", {}, {zeros({2})}));
  EXPECT_ERROR(ShapeError, "normal: expected a counter of shape [2]", run("normal", {}, {counter.slice(0, 1)}));
  EXPECT_ERROR(ArgumentError, "uniform: expected 0 inputs", run("uniform", {}, {counter, counter}));
}

TEST_P(TensorInputs, DropoutTakesACounter) {
  for (const DType dtype : floating_dtypes) {
    const Tensor x = waves({7, 90}, dtype).set_requires_grad();
    const TensorList counted = run("dropout", DropoutAttributes{0.4, 7, 2}, {x, counter});
    const TensorList plain = run("dropout", DropoutAttributes{0.4, seed, draw}, {x});
    EXPECT_TRUE(agrees(counted[0], plain[0]));
    EXPECT_TRUE(agrees(grad({sum(counted[0])}, {x})[0], grad({sum(plain[0])}, {x})[0]));
  }
  EXPECT_ERROR(ArgumentError, "dropout: expected 1 inputs", run("dropout", {}, {}));
}

TEST_P(TensorInputs, AttentionTakesACounter) {
  constexpr const char* op = "scaled_dot_product_attention";
  for (const DType dtype : floating_dtypes) {
    for (const bool create_graph : {false, true}) {
      const Tensor x = waves({2, 70, 4}, dtype).set_requires_grad();
      const Tensor counted =
          run(op, AttentionAttributes{.dropout_p = 0.4, .draw = 2, .has_counter = true}, {x, x, x, counter})[0];
      const Tensor plain = run(op, AttentionAttributes{.dropout_p = 0.4, .seed = seed, .draw = draw}, {x, x, x})[0];
      EXPECT_TRUE(agrees(counted, plain));
      EXPECT_TRUE(agrees(grad({sum(counted)}, {x}, {.create_graph = create_graph})[0],
                         grad({sum(plain)}, {x}, {.create_graph = create_graph})[0]));
    }
  }
}

TEST_P(TensorInputs, StepsTakeARateAndANumber) {
  for (const DType dtype : floating_dtypes) {
    const Tensor x = waves({50}, dtype);
    const Tensor state = square(waves({50}, dtype == DType::float64 ? dtype : DType::float32));
    for (const std::int64_t number : {1, 9}) {
      const Tensor step = full({}, number, DType::int64);
      const TensorList sgd =
          run("sgd_step", SgdStepAttributes{.lr = 0.3, .momentum = 0.9, .first = number == 1}, {x, x.flip(), state});
      const TensorList fed_sgd = run("sgd_step", SgdStepAttributes{.momentum = 0.9, .inputs = {true, true}},
                                     {x, x.flip(), state, full({}, 0.3, DType::float64), step});
      const TensorList adam =
          run("adam_step", AdamStepAttributes{0.3F, 0.9, 0.99, 1e-3, 0.1, true, false, false, number},
              {x, x.flip(), state, state});
      const TensorList fed_adam =
          run("adam_step", AdamStepAttributes{0, 0.9, 0.99, 1e-3, 0.1, true, false, false, 1, {true, true}},
              {x, x.flip(), state, state, full({}, 0.3), step});
      for (std::size_t output = 0; output < 2; ++output) EXPECT_TRUE(agrees(fed_sgd[output], sgd[output]));
      for (std::size_t output = 0; output < 3; ++output) EXPECT_TRUE(agrees(fed_adam[output], adam[output]));
    }
  }
}

TEST_P(TensorInputs, BadRatesAndNumbersAreRefused) {
  const Tensor x = ones({3});
  const SgdStepAttributes rated{.inputs = {.lr = true}};
  const SgdStepAttributes numbered{.inputs = {.step = true}};
  EXPECT_ERROR(ArgumentError, "2 inputs for each parameter and 1 more, got 1", run("sgd_step", rated, {x}));
  EXPECT_ERROR(ShapeError, "a learning rate of rank 0", run("sgd_step", rated, {x, x, x}));
  EXPECT_ERROR(DTypeError, "a step of int64", run("sgd_step", numbered, {x, x, ones({})}));
  EXPECT_ERROR(ArgumentError, "sgd_step: expected a step of at least 1, got 0",
               run("sgd_step", numbered, {x, x, zeros({}, DType::int64)}));
}

INSTANTIATE_TEST_SUITE_P(Kernels, TensorInputs, ::testing::Values("reference", "simd"));

}  // namespace
}  // namespace tenslet::testing
