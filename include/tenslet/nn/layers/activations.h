#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tenslet/nn/dense.h"
#include "tenslet/nn/module.h"
#include "tenslet/unary.h"

namespace tenslet::nn {

class ReLU : public Module {
 public:
  Tensor forward(const Tensor& input) override { return relu(input); }
};

class ReLU6 : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::relu6(input); }
};

class SiLU : public Module {
 public:
  Tensor forward(const Tensor& input) override { return silu(input); }
};

class Sigmoid : public Module {
 public:
  Tensor forward(const Tensor& input) override { return sigmoid(input); }
};

class Tanh : public Module {
 public:
  Tensor forward(const Tensor& input) override { return tanh(input); }
};

class Hardswish : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::hardswish(input); }
};

class Hardsigmoid : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::hardsigmoid(input); }
};

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

  Tensor forward(const Tensor& input) override { return leaky_relu(input, negative_slope_); }
  std::string extra_repr() const override;

 private:
  double negative_slope_;
};

class ELU : public Module {
 public:
  explicit ELU(double alpha = 1) : alpha_(alpha) {}

  Tensor forward(const Tensor& input) override { return elu(input, alpha_); }
  std::string extra_repr() const override;

 private:
  double alpha_;
};

class GELU : public Module {
 public:
  explicit GELU(GeluApproximation approximate = GeluApproximation::none) : approximate_(approximate) {}

  Tensor forward(const Tensor& input) override { return gelu(input, approximate_); }
  std::string extra_repr() const override;

 private:
  GeluApproximation approximate_;
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

/// `softplus(beta * input) / beta`, and the input itself where `beta * input` exceeds the threshold.
class Softplus : public Module {
 public:
  explicit Softplus(const SoftplusOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

 private:
  SoftplusOptions options_;
};

/// Without an axis, it takes the last of a vector or a matrix, and more axes are an ArgumentError.
class Softmax : public Module {
 public:
  explicit Softmax(std::optional<std::int64_t> axis = std::nullopt) : axis_(axis) {}

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

 private:
  std::optional<std::int64_t> axis_;
};

/// The logarithm of Softmax.
class LogSoftmax : public Module {
 public:
  explicit LogSoftmax(std::optional<std::int64_t> axis = std::nullopt) : axis_(axis) {}

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

 private:
  std::optional<std::int64_t> axis_;
};

struct PReLUOptions {
  /// The slopes' first value.
  double init = 0.25;
  DType dtype = DType::float32;
};

/// LeakyReLU with learned slopes: one, or one for each channel on axis 1.
class PReLU : public Module {
 public:
  explicit PReLU(std::int64_t num_parameters = 1, const PReLUOptions& options = {});

  Tensor forward(const Tensor& input) override { return functional::prelu(input, weight); }
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
};

}  // namespace tenslet::nn
