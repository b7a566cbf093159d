#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/random.h"
#include "tenslet/tensor.h"

// Filling parameters. Each function overwrites the elements of a tensor or a view, records nothing, and returns the
// tensor. The values depend on the generator and the shape, and not on the strides. A null generator is the default
// one.

namespace tenslet::nn::init {

Tensor constant_(Tensor tensor, Scalar val);
Tensor zeros_(Tensor tensor);
Tensor ones_(Tensor tensor);

struct DrawOptions {
  Generator* generator = nullptr;
};

/// Uniform on `[a, b)`.
Tensor uniform_(Tensor tensor, double a = 0, double b = 1, const DrawOptions& options = {});
Tensor normal_(Tensor tensor, double mean = 0, double std = 1, const DrawOptions& options = {});

/// What follows a layer. `linear` stands for convolutions too.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// The factor of the deviation that makes up for a nonlinearity. `param` is the slope of `leaky_relu`, 0.01 by default.
double calculate_gain(Nonlinearity nonlinearity, std::optional<double> param = std::nullopt);

// These take weights of shape [out, in, ...], and throw ShapeError for fewer than two axes. The fans are `out` and
// `in`, times the other extents.

struct XavierOptions {
  double gain = 1;
  Generator* generator = nullptr;
};

/// Glorot's rule: a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
Tensor xavier_uniform_(Tensor tensor, const XavierOptions& options = {});
Tensor xavier_normal_(Tensor tensor, const XavierOptions& options = {});

enum class FanMode : std::uint8_t { fan_in, fan_out };

struct KaimingOptions {
  /// The slope of `leaky_relu`.
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
  Generator* generator = nullptr;
};

/// He's rule: a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`.
Tensor kaiming_uniform_(Tensor tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(Tensor tensor, const KaimingOptions& options = {});

}  // namespace tenslet::nn::init
