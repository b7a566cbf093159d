#include "optim/schedule_rules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace tenslet::detail {
namespace {

using namespace optim::lr_scheduler;

// The overloads below, one per kind of rule, would hide the header's functions, which SequentialLR calls.
using detail::advance;
using detail::archive_rule;
using detail::reach;
using detail::rule_fault;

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

void reach(const StepLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  const std::int64_t drops = epoch / rule.step_size;
  rates.lr = rates.initial_lr * std::pow(rule.gamma, static_cast<double>(drops));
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

void reach(const MultiStepLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  const auto drops = std::ranges::count_if(rule.milestones, [&](std::int64_t at) { return at >= 0 && at <= epoch; });
  rates.lr = rates.initial_lr * std::pow(rule.gamma, static_cast<double>(drops));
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

void reach(const ExponentialLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  rates.lr = rates.initial_lr * std::pow(rule.gamma, static_cast<double>(epoch));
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

double factor_at(const LinearLROptions& rule, std::int64_t epoch) {
  if (epoch == 0) return rule.start_factor;
  return std::lerp(rule.start_factor, rule.end_factor,
                   static_cast<double>(epoch) / static_cast<double>(rule.total_iters));
}

void advance(const LinearLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  if (epoch == 0) rates.lr *= rule.start_factor;
  if (epoch > 0 && epoch <= rule.total_iters) rates.lr *= factor_at(rule, epoch) / factor_at(rule, epoch - 1);
}

void reach(const LinearLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  rates.lr = rates.initial_lr * factor_at(rule, std::min(epoch, rule.total_iters));
}

// CosineAnnealingLR.

/// Falls from 1 to 0 as `progress` goes from 0 to 1. Written as a squared sine, it stays accurate near 0.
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
  // A rate that started at 0, below eta_min, can come back slightly negative by rounding.
  rates.lr = std::max(rates.lr, 0.0);
}

void reach(const CosineAnnealingLROptions& rule, std::int64_t epoch, GroupRates& rates) {
  const double height = half_cosine(static_cast<double>(epoch) / static_cast<double>(rule.T_max));
  rates.lr = std::lerp(rule.eta_min, rates.initial_lr, height);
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

  // The schedule interpolates between these points. `rise` is 1 at the base momentum, and 0 at the maximum momentum.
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
  // The step after the last batch extrapolates past the last point, so clamp at 0.
  rates.lr = std::max(std::lerp(to.lr, from.lr, left), 0.0);
  if (rule.cycle_momentum) {
    rates.momentum = std::lerp(for_group(rule.max_momentum.values, rates), for_group(rule.base_momentum.values, rates),
                               std::clamp(std::lerp(to.rise, from.rise, left), 0.0, 1.0));
  }
}

void reach(const OneCycleLROptions& rule, std::int64_t epoch, GroupRates& rates) { advance(rule, epoch, rates); }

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

void reach(const LambdaRule& rule, std::int64_t epoch, GroupRates& rates) { advance(rule, epoch, rates); }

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

/// The member schedule that is active at `epoch`, and the epoch counted from its start.
std::pair<const ScheduleRule&, std::int64_t> member_at(const SequenceRule& rule, std::int64_t epoch) {
  const auto passed =
      static_cast<std::size_t>(std::ranges::upper_bound(rule.milestones, epoch) - rule.milestones.begin());
  return {rule.rules[passed], passed == 0 ? epoch : epoch - rule.milestones[passed - 1]};
}

void advance(const SequenceRule& rule, std::int64_t epoch, GroupRates& rates) {
  const auto [member, own_epoch] = member_at(rule, epoch);
  if (own_epoch == 0) rates.lr = rates.initial_lr;
  advance(member, own_epoch, rates);
}

void reach(const SequenceRule& rule, std::int64_t epoch, GroupRates& rates) {
  const auto [member, own_epoch] = member_at(rule, epoch);
  reach(member, own_epoch, rates);
}

}  // namespace

std::string rule_fault(const ScheduleRule& rule, std::size_t group_count) {
  return std::visit([&](const auto& options) { return rule_fault(options, group_count); }, rule.options);
}

void archive_rule(StateArchive& archive, const std::string& prefix, ScheduleRule& rule) {
  std::visit([&](auto& options) { archive_rule(archive, prefix, options); }, rule.options);
}

void advance(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates) {
  std::visit([&](const auto& options) { advance(options, epoch, rates); }, rule.options);
}

void reach(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates) {
  std::visit([&](const auto& options) { reach(options, epoch, rates); }, rule.options);
}

}  // namespace tenslet::detail
