#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "tenslet/nn/clip_grad.h"
#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

// Optimizers, with PyTorch's defaults and arithmetic. An option out of its range is an ArgumentError, and a group that
// does not exist is an IndexError.

namespace tenslet {

namespace detail {
struct OptimizerState;
struct OptimizerAccess;
}  // namespace detail

namespace optim {

/// A handle to an optimizer of any kind: a copy is the same optimizer. Its parameters come in groups, each with its own
/// options. They are distinct, writable, floating leaves, with any strides.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  ~Optimizer() = default;

  /// Updates in place each parameter that has a gradient, in one pass over it, its gradient and its state. The state of
  /// a 16-bit parameter is float32. Subnormal numbers count as zero.
  void step();
  /// Clears each parameter's gradient, so that it has none. With `false`, a gradient that exists becomes zeros instead.
  void zero_grad(bool set_to_none = true);

  std::size_t group_count() const;
  TensorList params(std::size_t group = 0) const;

  /// A group's learning rate.
  double lr(std::size_t group = 0) const;
  /// Sets the learning rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

  /// The options and the running state, under the keys that docs/checkpoints.md lists. The running state shares storage
  /// with the optimizer's.
  TensorDict state_dict() const;
  /// Throws ArgumentError, which lists every missing, unexpected and misshapen key, unless the state can be loaded.
  void check_state_dict(const TensorDict& state) const;
  /// Checks, and then takes a copy of the options and the running state. A failure changes nothing.
  void load_state_dict(const TensorDict& state);

 private:
  friend struct detail::OptimizerAccess;

  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state);

  std::shared_ptr<detail::OptimizerState> state_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// Needs momentum, and no dampening.
  bool nesterov = false;
  bool maximize = false;
};

/// Stochastic gradient descent: `optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9})`.
class SGD : public Optimizer {
 public:
  /// The parameters, of which there is at least one, become group 0.
  explicit SGD(const TensorList& params, const SGDOptions& options = {});

  void add_param_group(const TensorList& params, const SGDOptions& options);
  SGDOptions options(std::size_t group = 0) const;
  void set_options(const SGDOptions& options, std::size_t group = 0);
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam, whose weight decay is added to the gradient. Each parameter counts its own steps.
class Adam : public Optimizer {
 public:
  explicit Adam(const TensorList& params, const AdamOptions& options = {});

  void add_param_group(const TensorList& params, const AdamOptions& options);
  AdamOptions options(std::size_t group = 0) const;
  void set_options(const AdamOptions& options, std::size_t group = 0);
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam whose weight decay shrinks the parameters directly, by `lr * weight_decay` of their value at each step.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const TensorList& params, const AdamWOptions& options = {});

  void add_param_group(const TensorList& params, const AdamWOptions& options);
  AdamWOptions options(std::size_t group = 0) const;
  void set_options(const AdamWOptions& options, std::size_t group = 0);
};

}  // namespace optim
}  // namespace tenslet
