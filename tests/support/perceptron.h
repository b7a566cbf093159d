#pragma once

#include <tenslet/tenslet.h>
#include <tenslet/tensor_dict.h>

#include <cstdint>

namespace tenslet::testing {

/// Inputs, and the targets that a Perceptron is to give for them.
inline TensorList samples(std::int64_t count) {
  Generator generator(99);
  const Tensor inputs = randn({count, 64}, {.generator = &generator});
  return {inputs, sin(inputs.slice(1, 0, 4))};
}

/// A network of a user's own, with a state that can be saved. It is large enough for its ops to use several threads.
class Perceptron {
 public:
  explicit Perceptron(std::uint64_t seed) {
    Generator generator(seed);
    weights_["hidden"] = random::normal(0, 0.1, {600, 64}, {.generator = &generator}).t().set_requires_grad();
    weights_["output"] = random::normal(0, 0.05, {600, 4}, {.generator = &generator}).set_requires_grad();
  }

  TensorList parameters() const { return {weights_.at("hidden"), weights_.at("output")}; }

  Tensor loss(const Tensor& inputs, const Tensor& targets) const {
    return mean(square(matmul(tanh(matmul(inputs, weights_.at("hidden"))), weights_.at("output")) - targets));
  }

  TensorDict state_dict() const { return weights_; }

  void check_state_dict(const TensorDict& state) const {
    for (const auto& [key, weight] : weights_) {
      if (state.at(key).shape() != weight.shape()) throw ShapeError("Perceptron: misshapen " + key);
    }
  }

  void load_state_dict(const TensorDict& state) {
    for (const auto& [key, weight] : weights_) weight.detach().assign(state.at(key));
  }

 private:
  TensorDict weights_;
};

}  // namespace tenslet::testing
