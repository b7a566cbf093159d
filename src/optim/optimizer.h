#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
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
  /// Its addresses meet another parameter's, so the two must not be written at once.
  bool may_overlap = false;
  /// Adam's count.
  std::int64_t steps = 0;
  /// In the order of optim_attributes.h. Each is undefined until a step needs it.
  std::array<Tensor, 3> state = {};
};

struct ParameterGroup {
  Hyperparameters options;
  /// The rate that the first schedule found, which all schedules start from.
  std::optional<double> initial_lr = std::nullopt;
  std::vector<TrainedParameter> parameters = {};
};

struct OptimizerState {
  Method method;
  std::vector<ParameterGroup> groups = {};
};

struct OptimizerAccess {
  /// An optimizer that has no group yet.
  static optim::Optimizer make(Method method);
  static OptimizerState& state(const optim::Optimizer& optimizer) { return *optimizer.state_; }
};

/// The optimizer's class, which its errors open with.
std::string_view name_of(Method method);

/// Each checks its arguments first.
ParameterGroup& group_at(const optim::Optimizer& optimizer, std::size_t group);
void add_group(const optim::Optimizer& optimizer, const TensorList& params, const Hyperparameters& options);
void set_group_options(const optim::Optimizer& optimizer, const Hyperparameters& options, std::size_t group);

/// What is wrong with the options, in the form "expected ..., got ..."; empty if nothing is.
std::string fault_in(const Hyperparameters& options);

}  // namespace tenslet::detail
