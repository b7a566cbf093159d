#include "tenslet/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <variant>

#include "base/fail.h"
#include "layout/shape.h"
#include "optim/optimizer.h"
#include "optim/state_archive.h"

namespace tenslet {

namespace detail {

struct ScheduleRule;

struct LambdaRule {
  std::vector<optim::lr_scheduler::LambdaLR::Factor> factors;
};

struct SequenceRule {
  std::vector<ScheduleRule> rules;
  std::vector<std::int64_t> milestones;
};

/// How the rates follow the epoch. It has no state, so a sequence needs only copies of its members' rules.
struct ScheduleRule {
  std::string_view name;
  std::variant<optim::lr_scheduler::StepLROptions, optim::lr_scheduler::MultiStepLROptions,
               optim::lr_scheduler::ExponentialLROptions, optim::lr_scheduler::LinearLROptions,
               optim::lr_scheduler::CosineAnnealingLROptions, optim::lr_scheduler::OneCycleLROptions, LambdaRule,
               SequenceRule>
      options;
};

struct ScheduleState {
  optim::Optimizer optimizer;
  ScheduleRule rule;
  std::int64_t last_epoch = 0;
};

}  // namespace detail

namespace optim::lr_scheduler {
namespace {

using namespace detail;

// Each kind of rule has three functions: `rule_fault` says what is wrong with it, `archive_rule` lists what is saved of
// it, and `advance` moves a group's rates from the epoch before to the one given. As in PyTorch, most scale the rate
// that they find, so that schedules can be stacked and a rate that is set by hand is kept.

struct GroupRates {
  std::size_t group;
  double lr;
  double initial_lr;
  /// Set by a rule that changes it.
  std::optional<double> momentum = std::nullopt;
};

std::string rule_fault(const ScheduleRule& rule, std::size_t group_count);
void archive_rule(StateArchive& archive, const std::string& prefix, ScheduleRule& rule);
void advance(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates);

std::string unless_positive(std::string_view name, std::int64_t value) {
  return value > 0 ? "" : text("expected {} to be at least 1, got {}", name, value);
}

std::string unless_between(std::string_view name, double value, double low, double high) {
  if (std::isfinite(value) && value >= low && value <= high) return {};
  if (std::isinf(high)) return text("expected a finite {} of at least {}, got {}", name, low, value);
  return text("expected {} to be from {} to {}, got {}", name, low, high, value);
}

std::string unless_above_zero(std::string_view name, double value) {
  return std::isfinite(value) && value > 0 ? "" : text("expected a finite {} above 0, got {}", name, value);
}

std::string unless_one_or_each(std::string_view name, std::size_t count, std::size_t group_count) {
  if (count == 1 || count == group_count) return {};
  return text("expected one {} or one for each of {} groups, got {}", name, group_count, count);
}

std::string first_fault(std::initializer_list<std::string> faults) {
  const auto* const found = std::ranges::find_if_not(faults, &std::string::empty);
  return found == faults.end() ? "" : *found;
}

template <class T>
const T& for_group(const std::vector<T>& values, const GroupRates& rates) {
  return values[values.size() == 1 ? 0 : rates.group];
}

// StepLR.

std::string rule_fault(const StepLROptions& rule, std::size_t /*group_count*/) {
  return first_fault({unless_positive("step_size", rule.step_size), unless_between("gamma", rule.gamma, 0, HUGE_VAL)});
}

void archive_rule(StateArchive& archive, const std::string& prefix, StepLROptions& rule) {
  archive.field(prefix + "step_size", rule.step_size);
  archive.field(prefix + "gamma", rule.gamma);
}

void advance(const StepLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  if (epoch > 0 && epoch % rule.step_size == 0) rates.lr *= rule.gamma;
}

// MultiStepLR.

std::string rule_fault(const MultiStepLROptions& rule, std::size_t /*group_count*/) {
  return unless_between("gamma", rule.gamma, 0, HUGE_VAL);
}

void archive_rule(StateArchive& archive, const std::string& prefix, MultiStepLROptions& rule) {
  archive.field(prefix + "milestones", rule.milestones);
  archive.field(prefix + "gamma", rule.gamma);
}

void advance(const MultiStepLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  rates.lr *= std::pow(rule.gamma, static_cast<double>(std::ranges::count(rule.milestones, epoch)));
}

// ExponentialLR.

std::string rule_fault(const ExponentialLROptions& rule, std::size_t /*group_count*/) {
  return unless_between("gamma", rule.gamma, 0, HUGE_VAL);
}

void archive_rule(StateArchive& archive, const std::string& prefix, ExponentialLROptions& rule) {
  archive.field(prefix + "gamma", rule.gamma);
}

void advance(const ExponentialLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  if (epoch > 0) rates.lr *= rule.gamma;
}

// LinearLR.

std::string rule_fault(const LinearLROptions& rule, std::size_t /*group_count*/) {
  return first_fault({unless_above_zero("start_factor", rule.start_factor),
                      unless_between("start_factor", rule.start_factor, 0, 1),
                      unless_between("end_factor", rule.end_factor, 0, 1),
                      unless_between("total_iters", static_cast<double>(rule.total_iters), 0, HUGE_VAL)});
}

void archive_rule(StateArchive& archive, const std::string& prefix, LinearLROptions& rule) {
  archive.field(prefix + "start_factor", rule.start_factor);
  archive.field(prefix + "end_factor", rule.end_factor);
  archive.field(prefix + "total_iters", rule.total_iters);
}

void advance(const LinearLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  const auto factor = [&](std::int64_t at) {
    return std::lerp(rule.start_factor, rule.end_factor,
                     static_cast<double>(at) / static_cast<double>(rule.total_iters));
  };
  if (epoch == 0) rates.lr *= rule.start_factor;
  if (epoch > 0 && epoch <= rule.total_iters) rates.lr *= factor(epoch) / factor(epoch - 1);
}

// CosineAnnealingLR.

/// Falls from 1 to 0 as `progress` goes from 0 to 1. As a square, it stays accurate near its zeros.
double half_cosine(double progress) { return std::pow(std::sin(std::numbers::pi / 2 * (1 - progress)), 2); }

std::string rule_fault(const CosineAnnealingLROptions& rule, std::size_t /*group_count*/) {
  return first_fault({unless_positive("T_max", rule.T_max), unless_between("eta_min", rule.eta_min, 0, HUGE_VAL)});
}

void archive_rule(StateArchive& archive, const std::string& prefix, CosineAnnealingLROptions& rule) {
  archive.field(prefix + "T_max", rule.T_max);
  archive.field(prefix + "eta_min", rule.eta_min);
}

void advance(const CosineAnnealingLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  if (epoch == 0) return;
  const auto height = [&](std::int64_t at) {
    return half_cosine(static_cast<double>(at) / static_cast<double>(rule.T_max));
  };
  const bool leaves_minimum = (epoch - 1) % rule.T_max == 0 && (epoch - 1) / rule.T_max % 2 == 1;
  if (leaves_minimum) {
    rates.lr += (rates.initial_lr - rule.eta_min) * height(epoch);
  } else {
    rates.lr = rule.eta_min + (rates.lr - rule.eta_min) * height(epoch) / height(epoch - 1);
  }
  // A rate that starts at 0, below eta_min, comes back to a rounding error of either sign.
  rates.lr = std::max(rates.lr, 0.0);
}

// OneCycleLR, once `total_steps` is set.

std::string rule_fault(const OneCycleLROptions& rule, std::size_t group_count) {
  std::string fault = first_fault(
      {unless_positive("total_steps", *rule.total_steps), unless_between("pct_start", rule.pct_start, 0, 1),
       unless_above_zero("div_factor", rule.div_factor), unless_above_zero("final_div_factor", rule.final_div_factor)});
  const auto check = [&](std::string_view name, const PerGroup& numbers, double high) {
    fault = first_fault({fault, unless_one_or_each(name, numbers.values.size(), group_count)});
    for (const double value : numbers.values) fault = first_fault({fault, unless_between(name, value, 0, high)});
  };
  check("max_lr", rule.max_lr, HUGE_VAL);
  if (rule.cycle_momentum) {
    check("base_momentum", rule.base_momentum, 1);
    check("max_momentum", rule.max_momentum, 1);
  }
  return fault;
}

void archive_rule(StateArchive& archive, const std::string& prefix, OneCycleLROptions& rule) {
  archive.field(prefix + "max_lr", rule.max_lr.values);
  archive.field(prefix + "total_steps", *rule.total_steps);
  archive.field(prefix + "pct_start", rule.pct_start);
  bool linear = rule.anneal_strategy == AnnealStrategy::linear;
  archive.field(prefix + "anneal_linearly", linear);
  rule.anneal_strategy = linear ? AnnealStrategy::linear : AnnealStrategy::cos;
  archive.field(prefix + "cycle_momentum", rule.cycle_momentum);
  archive.field(prefix + "base_momentum", rule.base_momentum.values);
  archive.field(prefix + "max_momentum", rule.max_momentum.values);
  archive.field(prefix + "div_factor", rule.div_factor);
  archive.field(prefix + "final_div_factor", rule.final_div_factor);
  archive.field(prefix + "three_phase", rule.three_phase);
}

void advance(const OneCycleLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  if (epoch > *rule.total_steps)
    fail<ArgumentError>("OneCycleLR: expected at most total_steps = {} steps, got {}", *rule.total_steps, epoch);
  const double peak = for_group(rule.max_lr.values, rates);
  rates.initial_lr = peak / rule.div_factor;

  // The cycle runs from corner to corner. `rise` is 1 where the momentum is at its base, and 0 at its maximum.
  struct Corner {
    double epoch;
    double lr;
    double rise;
  };
  const auto total = static_cast<double>(*rule.total_steps);
  const auto at = static_cast<double>(epoch);
  Corner from{0, rates.initial_lr, 0};
  Corner to{rule.pct_start * total - 1, peak, 1};
  if (rule.three_phase && at > to.epoch) from = std::exchange(to, {2 * to.epoch, rates.initial_lr, 0});
  if (at > to.epoch) from = std::exchange(to, {total - 1, rates.initial_lr / rule.final_div_factor, 0});

  const double progress = to.epoch == from.epoch ? 1 : (at - from.epoch) / (to.epoch - from.epoch);
  const double left = rule.anneal_strategy == AnnealStrategy::cos ? half_cosine(progress) : 1 - progress;
  // The step that follows the last batch goes past the last corner.
  rates.lr = std::max(std::lerp(to.lr, from.lr, left), 0.0);
  if (rule.cycle_momentum) {
    rates.momentum = std::lerp(for_group(rule.max_momentum.values, rates), for_group(rule.base_momentum.values, rates),
                               std::clamp(std::lerp(to.rise, from.rise, left), 0.0, 1.0));
  }
}

// LambdaLR.

std::string rule_fault(const LambdaRule& rule, std::size_t group_count) {
  if (!std::ranges::all_of(rule.factors, [](const auto& factor) { return static_cast<bool>(factor); }))
    return "expected a function, got an empty one";
  return unless_one_or_each("function", rule.factors.size(), group_count);
}

void archive_rule(StateArchive& /*archive*/, const std::string& /*prefix*/, LambdaRule& /*rule*/) {}

void advance(const LambdaRule& rule, std::int64_t epoch, GroupRates& rates) {
  rates.lr = rates.initial_lr * for_group(rule.factors, rates)(epoch);
}

// SequentialLR.

std::string rule_fault(const SequenceRule& rule, std::size_t group_count) {
  const auto& milestones = rule.milestones;
  if (milestones.size() + 1 != rule.rules.size())
    return text("expected one milestone fewer than the {} schedules, got {}", rule.rules.size(), milestones.size());
  for (std::size_t index = 0; index < milestones.size(); ++index) {
    const std::int64_t least = index == 0 ? 0 : milestones[index - 1];
    if (milestones[index] < least)
      return text("expected milestones that rise from 0, got {} after {}", milestones[index], least);
  }
  std::string fault;
  for (const ScheduleRule& member : rule.rules) fault = first_fault({fault, rule_fault(member, group_count)});
  return fault;
}

void archive_rule(StateArchive& archive, const std::string& prefix, SequenceRule& rule) {
  archive.field(prefix + "milestones", rule.milestones);
  for (std::size_t index = 0; index < rule.rules.size(); ++index)
    archive_rule(archive, text("{}schedulers.{}.", prefix, index), rule.rules[index]);
}

void advance(const SequenceRule& rule, std::int64_t epoch, GroupRates& rates) {
  const auto passed =
      static_cast<std::size_t>(std::ranges::upper_bound(rule.milestones, epoch) - rule.milestones.begin());
  const std::int64_t own_epoch = passed == 0 ? epoch : epoch - rule.milestones[passed - 1];
  if (own_epoch == 0) rates.lr = rates.initial_lr;
  advance(rule.rules[passed], own_epoch, rates);
}

// Any rule.

std::string rule_fault(const ScheduleRule& rule, std::size_t group_count) {
  return std::visit([&](const auto& options) { return rule_fault(options, group_count); }, rule.options);
}

void archive_rule(StateArchive& archive, const std::string& prefix, ScheduleRule& rule) {
  std::visit([&](auto& options) { archive_rule(archive, prefix, options); }, rule.options);
}

void advance(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates) {
  std::visit([&](const auto& options) { advance(options, epoch, rates); }, rule.options);
}

/// Sets the optimizer's rates for an epoch, or throws and changes nothing.
void enter_epoch(ScheduleState& schedule, std::int64_t epoch) {
  OptimizerState& optimizer = OptimizerAccess::state(schedule.optimizer);
  const std::size_t count = optimizer.groups.size();
  const auto refuse_if = [&](const std::string& fault) {
    if (!fault.empty()) fail<ArgumentError>("{}: {}", schedule.rule.name, fault);
  };
  // A group may have been added since the last epoch.
  refuse_if(rule_fault(schedule.rule, count));

  std::vector<ParameterGroup> changed;
  for (std::size_t index = 0; index < count; ++index) {
    Hyperparameters options = optimizer.groups[index].options;
    GroupRates rates{index, options.lr, optimizer.groups[index].initial_lr.value_or(options.lr)};
    advance(schedule.rule, epoch, rates);
    options.lr = rates.lr;
    if (rates.momentum) (optimizer.method == Method::sgd ? options.momentum : options.betas[0]) = *rates.momentum;
    refuse_if(fault_in(options));
    changed.push_back({options, rates.initial_lr});
  }
  for (std::size_t index = 0; index < count; ++index) {
    optimizer.groups[index].options = changed[index].options;
    optimizer.groups[index].initial_lr = changed[index].initial_lr;
  }
  schedule.last_epoch = epoch;
}

std::shared_ptr<ScheduleState> start_schedule(const Optimizer& optimizer, ScheduleRule rule) {
  auto schedule = std::make_shared<ScheduleState>(ScheduleState{optimizer, std::move(rule)});
  enter_epoch(*schedule, 0);
  return schedule;
}

ScheduleState read_schedule(ScheduleState schedule, const TensorDict& state) {
  StateArchive archive(state);
  archive.field("last_epoch", schedule.last_epoch);
  if (schedule.last_epoch < 0 || schedule.last_epoch > largest_count)
    archive.refuse("last_epoch", text("expected a count, got {}", schedule.last_epoch));
  archive_rule(archive, "", schedule.rule);
  archive.finish(schedule.rule.name);
  if (const std::string fault = rule_fault(schedule.rule, schedule.optimizer.group_count()); !fault.empty())
    fail<ArgumentError>("{}: the state does not fit: {}", schedule.rule.name, fault);
  return schedule;
}

OneCycleLROptions with_total_steps(OneCycleLROptions options) {
  if (options.total_steps) return options;
  if (!options.epochs || !options.steps_per_epoch)
    fail<ArgumentError>("OneCycleLR: expected total_steps, or else both epochs and steps_per_epoch");
  if (*options.epochs < 1 || *options.steps_per_epoch < 1 ||
      *options.epochs > largest_count / *options.steps_per_epoch) {
    fail<ArgumentError>("OneCycleLR: expected epochs and steps_per_epoch to be counts of at least 1, got {} and {}",
                        *options.epochs, *options.steps_per_epoch);
  }
  options.total_steps = *options.epochs * *options.steps_per_epoch;
  return options;
}

}  // namespace

LRScheduler::LRScheduler(std::shared_ptr<ScheduleState> state) : state_(std::move(state)) {}

void LRScheduler::step() { enter_epoch(*state_, state_->last_epoch + 1); }

std::int64_t LRScheduler::last_epoch() const { return state_->last_epoch; }

std::vector<double> LRScheduler::get_last_lr() const {
  std::vector<double> rates(state_->optimizer.group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = state_->optimizer.lr(group);
  return rates;
}

TensorDict LRScheduler::state_dict() const {
  ScheduleState schedule = *state_;
  StateArchive archive;
  archive.field("last_epoch", schedule.last_epoch);
  archive_rule(archive, "", schedule.rule);
  return std::move(archive).written();
}

void LRScheduler::check_state_dict(const TensorDict& state) const { read_schedule(*state_, state); }
void LRScheduler::load_state_dict(const TensorDict& state) { *state_ = read_schedule(*state_, state); }

StepLR::StepLR(const Optimizer& optimizer, const StepLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"StepLR", options})) {}

MultiStepLR::MultiStepLR(const Optimizer& optimizer, const MultiStepLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"MultiStepLR", options})) {}

ExponentialLR::ExponentialLR(const Optimizer& optimizer, const ExponentialLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"ExponentialLR", options})) {}

LinearLR::LinearLR(const Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"LinearLR", options})) {}

CosineAnnealingLR::CosineAnnealingLR(const Optimizer& optimizer, const CosineAnnealingLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"CosineAnnealingLR", options})) {}

OneCycleLR::OneCycleLR(const Optimizer& optimizer, const OneCycleLROptions& options)
    : LRScheduler(start_schedule(optimizer, {"OneCycleLR", with_total_steps(options)})) {}

LambdaLR::LambdaLR(const Optimizer& optimizer, Factor lr_lambda)
    : LambdaLR(optimizer, std::vector<Factor>{std::move(lr_lambda)}) {}

LambdaLR::LambdaLR(const Optimizer& optimizer, std::vector<Factor> lr_lambda)
    : LRScheduler(start_schedule(optimizer, {"LambdaLR", LambdaRule{std::move(lr_lambda)}})) {}

SequentialLR::SequentialLR(const Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                           const SequentialLROptions& options)
    : LRScheduler(nullptr) {
  SequenceRule sequence{{}, options.milestones};
  for (const LRScheduler& member : schedulers) {
    if (&OptimizerAccess::state(member.state_->optimizer) != &OptimizerAccess::state(optimizer)) {
      fail<ArgumentError>("SequentialLR: expected schedules of its own optimizer, got schedule {} of another",
                          sequence.rules.size());
    }
    sequence.rules.push_back(member.state_->rule);
  }
  state_ = start_schedule(optimizer, {"SequentialLR", std::move(sequence)});
}

}  // namespace optim::lr_scheduler
}  // namespace tenslet
