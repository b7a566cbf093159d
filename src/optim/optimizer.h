#pragma once

// src/optim holds what a training loop needs around the model: optimizers, which turn gradients into in-place updates
// of the parameters, learning-rate schedules, gradient clipping, the batcher and checkpoints. Their state is saved as
// named tensors (state_archive.h), and a load that fails is rolled back (undo.h).
//
// This file has the optimizer's internal state, which the schedules and the Python bindings also use.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "tenslet/optim.h"

namespace tenslet::detail {

enum class Method : std::uint8_t { sgd, adam, adamw };

/// The options of a group, for every method.
struct Hyperparameters {
  double lr = 0;
  double weight_decay = 0;
  bool maximize = false;

  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;

  std::array<double, 2> betas = {};
  double eps = 0;
  bool amsgrad = false;
};

struct TrainedParameter {
  Tensor tensor;
  /// Differs from `tensor` once the parameter has been given other memory, until the optimizer has caught up.
  std::shared_ptr<const Tensor> latest;
  /// Its memory may alias another parameter's, so the two must not be updated in parallel.
  bool may_overlap = false;
  /// Adam's step count, for bias correction.
  std::int64_t steps = 0;
  /// In the order of optim_attributes.h. Each is undefined until a step needs it.
  std::array<Tensor, 3> state = {};
};

/// SGD's momentum or Adam's first beta: the one that a schedule such as OneCycleLR changes.
inline double& momentum_in(Hyperparameters& options, Method method) {
  return method == Method::sgd ? options.momentum : options.betas[0];
}

struct GivenRates {
  double lr;
  double momentum;
  double initial_lr;
};

struct GroupSettings {
  Hyperparameters options;
  /// The learning rate when the first schedule was attached. All schedules start from it.
  std::optional<double> initial_lr = std::nullopt;
  /// The rates that a load or the user set on a scheduled group, kept until a schedule next steps. Constructing a
  /// schedule overwrites the current rates, and loading that schedule's state restores these.
  std::optional<GivenRates> given = std::nullopt;
};

struct ParameterGroup : GroupSettings {
  GroupSettings& settings() { return *this; }

  std::vector<TrainedParameter> parameters = {};
  /// Extra keys that a Python program added to the group, serialised. C++ only saves and loads them.
  std::vector<Tensor> own_keys = {};
};

struct OptimizerState {
  Method method;
  std::vector<ParameterGroup> groups = {};
  /// The ids of all the groups' parameters.
  std::unordered_set<std::uint64_t> members = {};
  /// Whether the `may_overlap` flags have been updated since the last group was added.
  bool has_marked_overlaps = false;
};

struct OptimizerAccess {
  /// An optimizer that has no group yet.
  static optim::Optimizer make(Method method);
  static OptimizerState& state(const optim::Optimizer& optimizer) { return *optimizer.state_; }
};

/// The optimizer's class name, for error messages.
std::string_view name_of(Method method);

/// Each checks its arguments first.
ParameterGroup& group_at(const optim::Optimizer& optimizer, std::size_t group);
void add_group(const optim::Optimizer& optimizer, const TensorList& params, const Hyperparameters& options);
void set_group_options(const optim::Optimizer& optimizer, const Hyperparameters& options, std::size_t group);
void set_initial_lr(const optim::Optimizer& optimizer, double initial_lr, std::size_t group);

/// What is wrong with the options, in the form "expected ..., got ..."; empty if nothing is.
std::string fault_in(const Hyperparameters& options);

}  // namespace tenslet::detail
