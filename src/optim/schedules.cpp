#include "tenslet/schedules.h"

#include "base/fail.h"
#include "layout/shape.h"
#include "optim/optimizer.h"
#include "optim/schedule_rules.h"
#include "optim/undo.h"
#include "tenslet/detail/function_ref.h"

namespace tenslet {

namespace detail {

struct ScheduleState {
  optim::Optimizer optimizer;
  ScheduleRule rule;
  std::int64_t last_epoch = 0;
};

struct ScheduleAccess {
  static ScheduleState& state(const optim::lr_scheduler::LRScheduler& schedule) { return *schedule.state_; }
};

}  // namespace detail

namespace optim::lr_scheduler {
namespace {

using namespace detail;

/// Applies `change` to every group's rates. If any result is invalid, it throws and changes nothing.
void change_rates(const ScheduleState& schedule, FunctionRef<void(GroupRates&)> change) {
  OptimizerState& optimizer = OptimizerAccess::state(schedule.optimizer);
  const std::size_t count = optimizer.groups.size();
  const auto refuse_if = [&](const std::string& fault) {
    if (!fault.empty()) fail<ArgumentError>("{}: {}", schedule.rule.name, fault);
  };
  // A group may have been added since the last epoch.
  refuse_if(rule_fault(schedule.rule, count));

  std::vector<GroupSettings> changed;
  for (std::size_t index = 0; index < count; ++index) {
    GroupSettings& settings = changed.emplace_back(optimizer.groups[index]);
    GroupRates rates{index, settings.options.lr, settings.initial_lr.value_or(settings.options.lr)};
    change(rates);
    settings.options.lr = rates.lr;
    settings.initial_lr = rates.initial_lr;
    if (rates.momentum) momentum_in(settings.options, optimizer.method) = *rates.momentum;
    refuse_if(fault_in(settings.options));
  }
  for (std::size_t index = 0; index < count; ++index) optimizer.groups[index].settings() = changed[index];
}

void enter_epoch(ScheduleState& schedule, std::int64_t epoch) {
  change_rates(schedule, [&](GroupRates& rates) { advance(schedule.rule, epoch, rates); });
  schedule.last_epoch = epoch;
}

/// Sets the rates after a schedule's state is loaded. A group with `given` rates gets those back, undoing what
/// constructing the schedule did. Any other is scaled by the ratio of the closed-form rates at the two epochs, which
/// preserves the effect of other chained schedules.
void resume_rates(const ScheduleState& schedule, const ScheduleState& loaded) {
  const OptimizerState& optimizer = OptimizerAccess::state(schedule.optimizer);
  const bool old_rule_fits = rule_fault(schedule.rule, optimizer.groups.size()).empty();
  change_rates(loaded, [&](GroupRates& rates) {
    if (const std::optional<GivenRates>& given = optimizer.groups[rates.group].given) {
      rates = {rates.group, given->lr, given->initial_lr, given->momentum};
      return;
    }
    // A group that was added after the schedule was made has no `initial_lr`, and has not been scaled by it.
    const double found = rates.lr;
    GroupRates before = rates;
    if (optimizer.groups[rates.group].initial_lr && old_rule_fits) reach(schedule.rule, schedule.last_epoch, before);
    reach(loaded.rule, loaded.last_epoch, rates);
    if (before.lr > 0) rates.lr = found * (rates.lr / before.lr);
  });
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

void LRScheduler::step() {
  enter_epoch(*state_, state_->last_epoch + 1);
  for (ParameterGroup& group : OptimizerAccess::state(state_->optimizer).groups) group.given.reset();
}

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

void LRScheduler::load_state_dict(const TensorDict& state) {
  ScheduleState loaded = read_schedule(*state_, state);
  resume_rates(*state_, loaded);
  *state_ = std::move(loaded);
}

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

void detail::load_undoably(optim::lr_scheduler::LRScheduler& schedule, const TensorDict& state, UndoLog& log) {
  ScheduleState& own = ScheduleAccess::state(schedule);
  std::vector<ParameterGroup>& groups = OptimizerAccess::state(own.optimizer).groups;
  log.emplace_back(
      [&own, &groups, before = own, settings = std::vector<GroupSettings>(groups.begin(), groups.end())]() mutable {
        own = std::move(before);
        for (std::size_t index = 0; index < settings.size(); ++index) groups[index].settings() = settings[index];
      });
  schedule.load_state_dict(state);
}

}  // namespace tenslet
