#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tenslet/optim.h"

// Learning-rate schedules, with PyTorch's names and values. Making one sets the optimizer's rates for epoch 0. An
// "epoch" is one call of `step`, whether that follows each batch or each pass over the data. An option out of its range
// is an ArgumentError.

namespace tenslet {

namespace detail {
struct ScheduleState;
struct ScheduleAccess;
}  // namespace detail

namespace optim::lr_scheduler {

/// A handle to a schedule of any kind: a copy is the same schedule. It keeps its optimizer alive.
class LRScheduler {
 public:
  LRScheduler(const LRScheduler&) = default;
  LRScheduler& operator=(const LRScheduler&) = default;
  ~LRScheduler() = default;

  /// Moves to the next epoch, and sets the optimizer's rates for it. Call it after the optimizer's step.
  void step();
  /// How many times `step` has been called.
  std::int64_t last_epoch() const;
  /// The learning rate of each of the optimizer's groups.
  std::vector<double> get_last_lr() const;

  /// The epoch and the options, without LambdaLR's functions. The rates are part of the optimizer's state.
  TensorDict state_dict() const;
  /// Throws ArgumentError, which lists every missing, unexpected and misshapen key, unless the state can be loaded.
  void check_state_dict(const TensorDict& state) const;
  /// Checks the state, restores the epoch and the options, and sets the rates for that epoch. If the optimizer's state
  /// has been loaded, before or after this schedule was made, its rates are used. A failure changes nothing.
  void load_state_dict(const TensorDict& state);

 protected:
  explicit LRScheduler(std::shared_ptr<detail::ScheduleState> state);

 private:
  friend class SequentialLR;
  friend struct detail::ScheduleAccess;

  std::shared_ptr<detail::ScheduleState> state_;
};

struct StepLROptions {
  /// Required.
  std::int64_t step_size = 0;
  double gamma = 0.1;
};

/// Multiplies the rates by `gamma` every `step_size` epochs.
class StepLR : public LRScheduler {
 public:
  StepLR(const Optimizer& optimizer, const StepLROptions& options);
};

struct MultiStepLROptions {
  std::vector<std::int64_t> milestones = {};
  double gamma = 0.1;
};

/// Multiplies the rates by `gamma` at each of the milestones.
class MultiStepLR : public LRScheduler {
 public:
  MultiStepLR(const Optimizer& optimizer, const MultiStepLROptions& options);
};

struct ExponentialLROptions {
  double gamma = 1;
};

/// Multiplies the rates by `gamma` every epoch.
class ExponentialLR : public LRScheduler {
 public:
  ExponentialLR(const Optimizer& optimizer, const ExponentialLROptions& options);
};

struct LinearLROptions {
  /// Above 0, and at most 1.
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// Scales the rates by a factor that goes linearly from `start_factor` to `end_factor`, and then stays there.
class LinearLR : public LRScheduler {
 public:
  explicit LinearLR(const Optimizer& optimizer, const LinearLROptions& options = {});
};

struct CosineAnnealingLROptions {
  /// Required.
  std::int64_t T_max = 0;
  double eta_min = 0;
};

/// Lowers the rates to `eta_min` along half a cosine of `T_max` epochs, and then follows the cosine up again.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(const Optimizer& optimizer, const CosineAnnealingLROptions& options);
};

/// One number for all of an optimizer's groups, or one for each.
struct PerGroup {
  PerGroup(double value) : values{value} {}
  PerGroup(std::initializer_list<double> each) : values(each) {}
  PerGroup(std::vector<double> each) : values(std::move(each)) {}

  std::vector<double> values;
};

enum class AnnealStrategy : std::uint8_t { cos, linear };

struct OneCycleLROptions {
  /// Required.
  PerGroup max_lr = {};
  /// Required, unless the next two are given.
  std::optional<std::int64_t> total_steps = std::nullopt;
  std::optional<std::int64_t> epochs = std::nullopt;
  std::optional<std::int64_t> steps_per_epoch = std::nullopt;
  /// The fraction of the steps in which the rates rise.
  double pct_start = 0.3;
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  /// Moves SGD's momentum, or Adam's first beta, in the opposite direction to the rate.
  bool cycle_momentum = true;
  PerGroup base_momentum = 0.85;
  PerGroup max_momentum = 0.95;
  /// The rates start at `max_lr / div_factor`, and end at that over `final_div_factor`.
  double div_factor = 25;
  double final_div_factor = 1e4;
  /// The rates fall back to their start as fast as they rose, and go on to their end from there.
  bool three_phase = false;
};

/// Raises the rates to `max_lr`, and then lowers them far below their start. Step it after each batch; stepping it more
/// than `total_steps` times is an ArgumentError.
class OneCycleLR : public LRScheduler {
 public:
  OneCycleLR(const Optimizer& optimizer, const OneCycleLROptions& options);
};

/// Sets each rate to its initial value times a function of the epoch: one function for all groups, or one for each.
class LambdaLR : public LRScheduler {
 public:
  using Factor = std::function<double(std::int64_t epoch)>;

  LambdaLR(const Optimizer& optimizer, Factor lr_lambda);
  LambdaLR(const Optimizer& optimizer, std::vector<Factor> lr_lambda);
};

struct SequentialLROptions {
  /// The epoch at which each schedule but the first takes over, in rising order.
  std::vector<std::int64_t> milestones = {};
};

/// Runs schedules of one optimizer in turn, each from its own epoch 0 and the initial rates. A warm-up is
/// `SequentialLR(optimizer, {LinearLR(optimizer, {...}), CosineAnnealingLR(optimizer, {...})}, {.milestones = {5}})`.
class SequentialLR : public LRScheduler {
 public:
  SequentialLR(const Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               const SequentialLROptions& options);
};

}  // namespace optim::lr_scheduler
}  // namespace tenslet
