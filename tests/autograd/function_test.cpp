#include "support/finite_differences.h"

namespace tenslet::testing {
namespace {

/// Gives `x * y` and `exp(x)`, and keeps both an input and an output.
class Pair : public Function {
 public:
  std::string name() const override { return "pair"; }

  TensorList forward(FunctionContext& context, const TensorList& inputs) override {
    const Tensor grown = exp(inputs[0]);
    context.save_for_backward({inputs[0], inputs[1], grown});
    return {inputs[0] * inputs[1], grown};
  }

  TensorList backward(const FunctionContext& context, const TensorList& grads) override {
    const TensorList& saved = context.saved_tensors();
    return {grads[0] * saved[1] + grads[1] * saved[2], context.needs_input_grad(1) ? grads[0] * saved[0] : Tensor()};
  }
};

class Identity : public Function {
 public:
  explicit Identity(TensorList gradients) : gradients_(std::move(gradients)) {}

  std::string name() const override { return "identity"; }
  TensorList forward(FunctionContext& /*context*/, const TensorList& inputs) override { return inputs; }
  TensorList backward(const FunctionContext& /*context*/, const TensorList& /*grads*/) override { return gradients_; }

 private:
  TensorList gradients_;
};

TEST(Function, HasSecondDerivatives) {
  const TensorList leaves{leaf({0.5, -1}, {2}, DType::float64), leaf({2}, {1}, DType::float64)};
  EXPECT_TRUE(matches_differences_twice(
      [](const TensorList& inputs) { return apply_function(std::make_shared<Pair>(), inputs); }, leaves));
}

TEST(Function, ChecksWhatItSaved) {
  Tensor factor = make({2});
  const Tensor y = apply_function(std::make_shared<Pair>(), {leaf({1}), factor})[0];
  EXPECT_EQ(grad_fn(y).value().op(), "pair");
  factor += 1;
  EXPECT_ERROR(AutogradError, "pair: saved tensor 1", y.backward());
}

TEST(Function, MayReturnItsInput) {
  const Tensor x = leaf({1, 2});
  apply_function(std::make_shared<Identity>(TensorList{make({7, 8})}), {x})[0].backward();
  EXPECT_TRUE(x.is_leaf());
  EXPECT_TRUE(holds(grad_of(x), {2}, {7, 8}));
}

TEST(Function, MustReturnGradientsThatFit) {
  const auto run = [](const TensorList& gradients) {
    apply_function(std::make_shared<Identity>(gradients), {leaf({1, 2})})[0].backward();
  };
  EXPECT_ERROR(AutogradError, "identity: expected backward to return 1 gradients", run({}));
  EXPECT_ERROR(AutogradError, "identity: expected a gradient of shape [2]", run({ones({3})}));
}

}  // namespace
}  // namespace tenslet::testing
