#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "optim/state_archive.h"
#include "tenslet/schedules.h"

namespace tenslet::detail {

struct ScheduleRule;

struct LambdaRule {
  std::vector<optim::lr_scheduler::LambdaLR::Factor> factors;
};

struct SequenceRule {
  std::vector<ScheduleRule> rules;
  std::vector<std::int64_t> milestones;
};

/// How the learning rate depends on the epoch. It is stateless, so SequentialLR can just copy its members' rules.
struct ScheduleRule {
  std::string_view name;
  std::variant<optim::lr_scheduler::StepLROptions, optim::lr_scheduler::MultiStepLROptions,
               optim::lr_scheduler::ExponentialLROptions, optim::lr_scheduler::LinearLROptions,
               optim::lr_scheduler::CosineAnnealingLROptions, optim::lr_scheduler::OneCycleLROptions, LambdaRule,
               SequenceRule>
      options;
};

struct GroupRates {
  std::size_t group;
  double lr;
  double initial_lr;
  /// Set by a rule that changes it.
  std::optional<double> momentum = std::nullopt;
};

/// What is wrong with a rule; empty if nothing is.
std::string rule_fault(const ScheduleRule& rule, std::size_t group_count);

/// Saves or loads a rule's fields.
void archive_rule(StateArchive& archive, const std::string& prefix, ScheduleRule& rule);

/// Steps a group's rates from `epoch - 1` to `epoch`. As in PyTorch, most rules scale the current rate, so that
/// schedules can be chained and a rate that is set by hand is kept.
void advance(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates);

/// The closed form: sets the rates that this rule alone gives at `epoch`, starting from the initial rate.
void reach(const ScheduleRule& rule, std::int64_t epoch, GroupRates& rates);

}  // namespace tenslet::detail
