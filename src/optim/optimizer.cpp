#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/call.h"
#include "core/replacement.h"
#include "core/transfer.h"
#include "core/write.h"
#include "core/zero_grad.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "ops/optimizer_steps.h"
#include "optim/state_archive.h"
#include "optim/undo.h"
#include "tenslet/creation.h"
#include "tenslet/optim_attributes.h"

namespace tenslet {
namespace {

using namespace detail;

// Groups and their options.

Hyperparameters checked(std::string_view op, const Hyperparameters& options) {
  if (const std::string fault = fault_in(options); !fault.empty()) fail<ArgumentError>("{}: {}", op, fault);
  return options;
}

Hyperparameters from_sgd(const optim::SGDOptions& sgd) {
  return {sgd.lr, sgd.weight_decay, sgd.maximize, sgd.momentum, sgd.dampening, sgd.nesterov};
}

template <class Options>
Hyperparameters from_adam(const Options& adam) {
  return {.lr = adam.lr,
          .weight_decay = adam.weight_decay,
          .maximize = adam.maximize,
          .betas = adam.betas,
          .eps = adam.eps,
          .amsgrad = adam.amsgrad};
}

template <class Options>
Options to_adam(const Hyperparameters& options) {
  return {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, options.maximize};
}

/// Marks each parameter that starts inside the addresses of one that starts earlier, which leaves the rest disjoint.
void mark_overlaps(OptimizerState& optimizer) {
  struct Range {
    std::intptr_t begin;
    std::intptr_t end;
    TrainedParameter* parameter;
  };
  std::vector<Range> ranges;
  for (ParameterGroup& group : optimizer.groups) {
    for (TrainedParameter& parameter : group.parameters) {
      check_writable(name_of(optimizer.method), parameter.tensor);
      const RawTensor& raw = impl_of(parameter.tensor).raw;
      const OffsetRange span = checked_span(name_of(optimizer.method), raw.shape, raw.strides);
      const auto origin = reinterpret_cast<std::intptr_t>(raw.data);
      ranges.push_back(
          {origin + span.low * itemsize(raw.dtype), origin + (span.high + 1) * itemsize(raw.dtype), &parameter});
    }
  }
  std::ranges::stable_sort(ranges, {}, &Range::begin);
  std::intptr_t reached = INTPTR_MIN;
  for (const Range& range : ranges) {
    range.parameter->may_overlap = range.begin < reached;
    reached = std::max(reached, range.end);
  }
  optimizer.has_marked_overlaps = true;
}

/// Takes up the parameters that have been given other memory. Their running state follows their dtype and memory order,
/// and starts again if their shape has changed.
OptimizerState& caught_up(OptimizerState& optimizer) {
  for (ParameterGroup& group : optimizer.groups) {
    for (TrainedParameter& parameter : group.parameters) {
      if (same_tensor(*parameter.latest, parameter.tensor)) continue;
      TrainedParameter next{*parameter.latest, parameter.latest};
      if (next.tensor.shape() == parameter.tensor.shape()) {
        next.steps = parameter.steps;
        next.state = parameter.state;
      }
      const DType dtype = computed_dtype(next.tensor.dtype());
      const bool is_alike = next.tensor.dtype() == parameter.tensor.dtype() &&
                            next.tensor.device() == parameter.tensor.device() &&
                            next.tensor.strides() == parameter.tensor.strides();
      for (Tensor& slot : next.state) {
        if (slot.defined() && !is_alike)
          slot = taken_over(converted(slot, dtype, next.tensor.device()), dtype, next.tensor.strides());
      }
      parameter = std::move(next);
      optimizer.has_marked_overlaps = false;
    }
  }
  return optimizer;
}

void give_lr(GroupSettings& group, Method method, double lr) {
  group.options.lr = lr;
  if (group.given) {
    group.given->lr = lr;
  } else if (group.initial_lr) {
    group.given = {lr, momentum_in(group.options, method), *group.initial_lr};
  }
}

optim::Optimizer make_optimizer(Method method, const TensorList& params, const Hyperparameters& options) {
  if (params.empty()) fail<ArgumentError>("{}: expected at least one parameter, got none", name_of(method));
  const optim::Optimizer optimizer = OptimizerAccess::make(method);
  add_group(optimizer, params, options);
  return optimizer;
}

// The step.

/// Zeros in a parameter's memory order.
Tensor zero_state(const Tensor& parameter) {
  const Shape& shape = parameter.shape();
  return allocate_tensor({computed_dtype(parameter.dtype()), shape, dense_strides(shape, parameter.strides())},
                         parameter.device(), "step")
      .assign(0);
}

std::size_t state_count(Method method, const Hyperparameters& options) {
  if (method == Method::sgd) return SgdStepAttributes{.momentum = options.momentum}.state_count();
  return AdamStepAttributes{.amsgrad = options.amsgrad}.state_count();
}

/// The parameters of a group that one call of the op updates.
struct StepCall {
  /// Adam's count, or for SGD whether there is a momentum buffer.
  std::int64_t steps_before;
  std::vector<std::size_t> members = {};
  TensorList inputs = {};
  TensorList outputs = {};
};

std::vector<StepCall> collect_calls(Method method, const ParameterGroup& group) {
  const std::size_t slots = state_count(method, group.options);
  std::vector<StepCall> calls;
  // The call that takes each device, dtype and count.
  std::map<std::tuple<Target, int, DType, std::int64_t>, std::size_t> shared;
  for (std::size_t index = 0; index < group.parameters.size(); ++index) {
    const TrainedParameter& parameter = group.parameters[index];
    const Tensor& tensor = parameter.tensor;
    std::optional<Tensor> gradient = tensor.grad();
    if (!gradient) continue;
    if (may_overlap(impl_of(*gradient).raw, impl_of(tensor).raw)) gradient = gradient->detach().copy();

    const std::int64_t steps = method == Method::sgd ? (parameter.state[0].defined() ? 1 : 0) : parameter.steps;
    std::size_t position = calls.size();
    if (!parameter.may_overlap)
      position =
          shared.try_emplace({tensor.device().target(), tensor.device().index(), tensor.dtype(), steps}, position)
              .first->second;
    StepCall* const call = position == calls.size() ? &calls.emplace_back(StepCall{steps}) : &calls[position];
    call->members.push_back(index);
    call->inputs.push_back(tensor);
    call->inputs.push_back(std::move(*gradient));
    call->outputs.push_back(tensor);
    for (std::size_t slot = 0; slot < slots; ++slot) {
      call->inputs.push_back(parameter.state[slot].defined() ? parameter.state[slot] : zero_state(tensor));
      call->outputs.push_back(call->inputs.back());
    }
  }
  return calls;
}

Attributes step_attributes(Method method, const Hyperparameters& options, std::int64_t steps_before) {
  if (method == Method::sgd) {
    return SgdStepAttributes{options.lr,       options.momentum, options.dampening, options.weight_decay,
                             options.nesterov, options.maximize, steps_before == 0};
  }
  return AdamStepAttributes{options.lr,      options.betas[0],     options.betas[1],
                            options.eps,     options.weight_decay, method == Method::adamw,
                            options.amsgrad, options.maximize,     steps_before + 1};
}

// The state dict.

void archive_options(StateArchive& archive, const std::string& prefix, Method method, ParameterGroup& group) {
  Hyperparameters& options = group.options;
  archive.field(prefix + ".lr", options.lr);
  archive.field(prefix + ".initial_lr", group.initial_lr);
  archive.field(prefix + ".weight_decay", options.weight_decay);
  archive.field(prefix + ".maximize", options.maximize);
  if (method == Method::sgd) {
    archive.field(prefix + ".momentum", options.momentum);
    archive.field(prefix + ".dampening", options.dampening);
    archive.field(prefix + ".nesterov", options.nesterov);
  } else {
    archive.field(prefix + ".betas", options.betas);
    archive.field(prefix + ".eps", options.eps);
    archive.field(prefix + ".amsgrad", options.amsgrad);
    bool decoupled = method == Method::adamw;
    archive.field(prefix + ".decoupled_weight_decay", decoupled);
    if (decoupled != (method == Method::adamw)) {
      archive.refuse(prefix + ".decoupled_weight_decay",
                     text("expected the state of {}, got that of {}", name_of(method), decoupled ? "AdamW" : "Adam"));
    }
  }
  if (const std::string fault = fault_in(options); !fault.empty()) archive.refuse(prefix, fault);
  if (const std::string fault = fault_in({.lr = group.initial_lr.value_or(0)}); !fault.empty())
    archive.refuse(prefix + ".initial_lr", fault);
}

void archive_parameter(StateArchive& archive, const std::string& prefix, Method method, bool amsgrad,
                       TrainedParameter& parameter) {
  if (archive.is_reading()) parameter = {parameter.tensor, parameter.latest, parameter.may_overlap};
  const auto has = [&](std::size_t slot, const char* name) {
    return parameter.state[slot].defined() || archive.has(prefix + name);
  };
  const auto transfer = [&](std::size_t slot, const char* name) {
    // amsgrad may have been switched on since the last step.
    if (!archive.is_reading() && !has(slot, name)) parameter.state[slot] = zero_state(parameter.tensor);
    archive.field(prefix + name, parameter.state[slot], computed_dtype(parameter.tensor.dtype()),
                  parameter.tensor.shape());
  };

  if (method == Method::sgd) {
    if (has(0, "momentum_buffer")) transfer(0, "momentum_buffer");
  } else if (has(0, "step") || has(0, "exp_avg") || has(1, "exp_avg_sq") || has(2, "max_exp_avg_sq")) {
    archive.field(prefix + "step", parameter.steps);
    if (parameter.steps < 0 || parameter.steps > largest_count)
      archive.refuse(prefix + "step", text("expected a count, got {}", parameter.steps));
    transfer(0, "exp_avg");
    transfer(1, "exp_avg_sq");
    if (amsgrad || has(2, "max_exp_avg_sq")) transfer(2, "max_exp_avg_sq");
  }
}

/// Parameters are numbered from 0, across the groups.
void archive_optimizer(StateArchive& archive, OptimizerState& optimizer) {
  std::int64_t number = 0;
  for (std::size_t index = 0; index < optimizer.groups.size(); ++index) {
    ParameterGroup& group = optimizer.groups[index];
    const std::string prefix = text("param_groups.{}", index);
    archive_options(archive, prefix, optimizer.method, group);

    std::vector<std::int64_t> own(group.parameters.size());
    std::iota(own.begin(), own.end(), number);
    std::vector<std::int64_t> stored = own;
    archive.field(prefix + ".params", stored);
    if (stored != own) {
      archive.refuse(prefix + ".params", text("expected {} parameters numbered from {}, got {} from {}", own.size(),
                                              number, stored.size(), stored.empty() ? number : stored[0]));
    }
    archive.numbered(prefix + ".own.", group.own_keys);
    for (TrainedParameter& parameter : group.parameters)
      archive_parameter(archive, text("state.{}.", number++), optimizer.method, group.options.amsgrad, parameter);
  }
}

/// The optimizer as the state describes it, whose running state is the dict's own tensors.
OptimizerState read_optimizer(OptimizerState optimizer, const TensorDict& state) {
  StateArchive archive(state);
  archive_optimizer(archive, optimizer);
  archive.finish(name_of(optimizer.method));
  return optimizer;
}

}  // namespace

std::string_view detail::name_of(Method method) {
  constexpr std::array names{"SGD", "Adam", "AdamW"};
  return names[static_cast<std::size_t>(method)];
}

std::string detail::fault_in(const Hyperparameters& options) {
  for (const auto& [name, value] : {std::pair{"lr", options.lr}, std::pair{"weight_decay", options.weight_decay},
                                    std::pair{"momentum", options.momentum}, std::pair{"eps", options.eps}}) {
    if (!std::isfinite(value) || value < 0) return text("expected a finite {} of at least 0, got {}", name, value);
  }
  if (!std::isfinite(options.dampening)) return text("expected a finite dampening, got {}", options.dampening);
  if (!std::ranges::all_of(options.betas, [](double beta) { return beta >= 0 && beta < 1; }))
    return text("expected betas from 0 up to 1, got {} and {}", options.betas[0], options.betas[1]);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    return text("expected momentum and no dampening with nesterov, got {} and {}", options.momentum, options.dampening);
  }
  return {};
}

optim::Optimizer detail::OptimizerAccess::make(Method method) {
  register_optim();
  return optim::Optimizer(std::make_shared<OptimizerState>(OptimizerState{method}));
}

ParameterGroup& detail::group_at(const optim::Optimizer& optimizer, std::size_t group) {
  OptimizerState& state = OptimizerAccess::state(optimizer);
  if (group >= state.groups.size())
    fail<IndexError>("{}: expected a group below {}, got {}", name_of(state.method), state.groups.size(), group);
  return state.groups[group];
}

void detail::add_group(const optim::Optimizer& handle, const TensorList& params, const Hyperparameters& options) {
  OptimizerState& optimizer = OptimizerAccess::state(handle);
  const std::string_view op = name_of(optimizer.method);
  ParameterGroup added{{checked(op, options)}};
  std::unordered_set<std::uint64_t> seen;
  for (const Tensor& tensor : params) {
    const std::size_t index = added.parameters.size();
    if (!tensor.defined())
      fail<ArgumentError>("{}: expected a tensor for parameter {}, got an undefined one", op, index);
    if (!is_floating(tensor.dtype()))
      fail<DTypeError>("{}: expected parameter {} to be floating, got {}", op, index, tensor.dtype());
    if (!tensor.is_leaf())
      fail<AutogradError>("{}: expected parameter {} to be a leaf, got the result of a recorded op", op, index);
    check_writable(op, tensor);
    if (optimizer.members.contains(tensor.id()) || !seen.insert(tensor.id()).second)
      fail<ArgumentError>("{}: expected distinct parameters, got parameter {} a second time", op, index);
    added.parameters.push_back({tensor, follow(tensor)});
  }
  optimizer.groups.push_back(std::move(added));
  optimizer.has_marked_overlaps = false;
  optimizer.members.merge(seen);
}

void detail::set_group_options(const optim::Optimizer& optimizer, const Hyperparameters& options, std::size_t group) {
  const Method method = OptimizerAccess::state(optimizer).method;
  GroupSettings& settings = group_at(optimizer, group);
  Hyperparameters before = std::exchange(settings.options, checked(name_of(method), options));
  if (settings.options.lr != before.lr) give_lr(settings, method, settings.options.lr);
  const double momentum = momentum_in(settings.options, method);
  if (settings.given && momentum != momentum_in(before, method)) settings.given->momentum = momentum;
}

void detail::set_initial_lr(const optim::Optimizer& optimizer, double initial_lr, std::size_t group) {
  GroupSettings& settings = group_at(optimizer, group);
  settings.initial_lr = initial_lr;
  if (settings.given) settings.given->initial_lr = initial_lr;
}

void detail::load_undoably(optim::Optimizer& optimizer, TensorDict state, UndoLog& log) {
  OptimizerState& own = caught_up(OptimizerAccess::state(optimizer));
  const auto loaded = std::make_shared<OptimizerState>(read_optimizer(own, state));
  state = {};
  for (ParameterGroup& group : loaded->groups) {
    group.given.reset();
    give_lr(group, own.method, group.options.lr);
    for (Tensor& tensor : group.own_keys) tensor = tensor.copy();
    for (TrainedParameter& parameter : group.parameters) {
      const Tensor& tensor = parameter.tensor;
      for (Tensor& slot : parameter.state) {
        if (!slot.defined()) continue;
        const DType dtype = computed_dtype(tensor.dtype());
        if (slot.device() != tensor.device()) slot = converted(slot, dtype, tensor.device());
        slot = taken_over(std::move(slot), dtype, tensor.strides());
      }
    }
  }
  log.emplace_back([&own, loaded] { std::swap(own, *loaded); })();
}

namespace optim {

Optimizer::Optimizer(std::shared_ptr<OptimizerState> state) : state_(std::move(state)) {}

void Optimizer::step() {
  const Method method = state_->method;
  if (!caught_up(*state_).has_marked_overlaps) mark_overlaps(*state_);
  // All the running state is allocated before any parameter moves.
  std::vector<std::vector<StepCall>> calls;
  calls.reserve(group_count());
  for (const ParameterGroup& group : state_->groups) calls.push_back(collect_calls(method, group));

  for (std::size_t group = 0; group < calls.size(); ++group) {
    const Hyperparameters options = state_->groups[group].options;
    const std::size_t slots = state_count(method, options);
    for (const StepCall& call : calls[group]) {
      const Attributes attributes = step_attributes(method, options, call.steps_before);
      Call(method == Method::sgd ? sgd_step_op : adam_step_op, attributes, call.inputs).run(call.outputs);
      for (const Tensor& output : call.outputs) output.mark_changed();

      const Tensor* output = call.outputs.begin();
      for (const std::size_t member : call.members) {
        TrainedParameter& parameter = state_->groups[group].parameters[member];
        parameter.steps = call.steps_before + 1;
        std::copy_n(output + 1, slots, parameter.state.begin());
        output += 1 + slots;
      }
    }
  }
}

void Optimizer::zero_grad(bool set_to_none) {
  for (ParameterGroup& group : caught_up(*state_).groups) {
    for (TrainedParameter& parameter : group.parameters) detail::zero_grad(parameter.tensor, set_to_none);
  }
}

std::size_t Optimizer::group_count() const { return state_->groups.size(); }

TensorList Optimizer::params(std::size_t group) const {
  TensorList tensors;
  for (const TrainedParameter& parameter : group_at(*this, group).parameters) tensors.push_back(*parameter.latest);
  return tensors;
}

double Optimizer::lr(std::size_t group) const { return group_at(*this, group).options.lr; }

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::size_t group) {
  give_lr(group_at(*this, group), state_->method, checked(name_of(state_->method), {.lr = lr}).lr);
}

TensorDict Optimizer::state_dict() const {
  OptimizerState optimizer = caught_up(*state_);
  StateArchive archive;
  archive_optimizer(archive, optimizer);
  return std::move(archive).written();
}

void Optimizer::check_state_dict(const TensorDict& state) const { read_optimizer(caught_up(*state_), state); }

void Optimizer::load_state_dict(const TensorDict& state) {
  UndoLog log;
  load_undoably(*this, state, log);
}

SGD::SGD(const TensorList& params, const SGDOptions& options)
    : Optimizer(make_optimizer(Method::sgd, params, from_sgd(options))) {}
void SGD::add_param_group(const TensorList& params, const SGDOptions& options) {
  add_group(*this, params, from_sgd(options));
}
SGDOptions SGD::options(std::size_t group) const {
  const Hyperparameters& own = group_at(*this, group).options;
  return {own.lr, own.momentum, own.dampening, own.weight_decay, own.nesterov, own.maximize};
}
void SGD::set_options(const SGDOptions& options, std::size_t group) {
  set_group_options(*this, from_sgd(options), group);
}

Adam::Adam(const TensorList& params, const AdamOptions& options)
    : Optimizer(make_optimizer(Method::adam, params, from_adam(options))) {}
void Adam::add_param_group(const TensorList& params, const AdamOptions& options) {
  add_group(*this, params, from_adam(options));
}
AdamOptions Adam::options(std::size_t group) const { return to_adam<AdamOptions>(group_at(*this, group).options); }
void Adam::set_options(const AdamOptions& options, std::size_t group) {
  set_group_options(*this, from_adam(options), group);
}

AdamW::AdamW(const TensorList& params, const AdamWOptions& options)
    : Optimizer(make_optimizer(Method::adamw, params, from_adam(options))) {}
void AdamW::add_param_group(const TensorList& params, const AdamWOptions& options) {
  add_group(*this, params, from_adam(options));
}
AdamWOptions AdamW::options(std::size_t group) const { return to_adam<AdamWOptions>(group_at(*this, group).options); }
void AdamW::set_options(const AdamWOptions& options, std::size_t group) {
  set_group_options(*this, from_adam(options), group);
}

}  // namespace optim
}  // namespace tenslet
