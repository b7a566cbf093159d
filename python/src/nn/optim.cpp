// Optimizers and schedules, which tenslet.optim gives their public form.

#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "bindings.h"
#include "ops/optimizer_steps.h"
#include "optim/optimizer.h"
#include "state_dicts.h"
#include "tenslet/schedules.h"

namespace tenslet::python {
namespace {

using detail::fail;
using detail::Hyperparameters;
using optim::Optimizer;

// Optimizers.

template <class Visit>
void for_each_option(Hyperparameters& options, Visit visit) {
  visit("lr", options.lr, "a number");
  visit("weight_decay", options.weight_decay, "a number");
  visit("maximize", options.maximize, "a bool");
  visit("momentum", options.momentum, "a number");
  visit("dampening", options.dampening, "a number");
  visit("nesterov", options.nesterov, "a bool");
  visit("betas", options.betas, "a pair of numbers");
  visit("eps", options.eps, "a number");
  visit("amsgrad", options.amsgrad, "a bool");
}

template <class T>
bool read_option(nb::handle object, T& value) {
  return nb::try_cast(object, value);
}

/// A flag may also be a NumPy bool, or an integer.
bool read_option(nb::handle object, bool& value) {
  const std::optional<Scalar> flag = to_scalar(object);
  if (!flag || is_inexact(flag->dtype())) return false;
  value = flag->as<bool>();
  return true;
}

/// The options, with those that `changes` names replaced.
Hyperparameters changed_options(const Optimizer& optimizer, Hyperparameters options, const nb::dict& changes) {
  for_each_option(options, [&](const char* name, auto& value, const char* expected) {
    if (changes.contains(name) && !read_option(changes[name], value)) {
      fail<DTypeError>("{}: expected {} to be {}, got {}", name_of(detail::OptimizerAccess::state(optimizer).method),
                       name, expected, nb::repr(changes[name]).c_str());
    }
  });
  return options;
}

/// The rate that schedules start from, if `changes` names one.
std::optional<double> given_initial_lr(const Optimizer& optimizer, const nb::dict& changes) {
  if (!changes.contains("initial_lr")) return std::nullopt;
  const std::string_view op = name_of(detail::OptimizerAccess::state(optimizer).method);
  double rate = 0;
  if (!read_option(changes["initial_lr"], rate))
    fail<DTypeError>("{}: expected initial_lr to be a number, got {}", op, nb::repr(changes["initial_lr"]).c_str());
  if (const std::string fault = detail::fault_in({.lr = rate}); !fault.empty())
    fail<ArgumentError>("{}: initial_lr: {}", op, fault);
  return rate;
}

nb::dict group_options(const Optimizer& optimizer, std::size_t index) {
  detail::ParameterGroup& group = detail::group_at(optimizer, index);
  nb::dict options;
  for_each_option(group.options, [&](const char* name, const auto& value, const char*) { options[name] = value; });
  options["betas"] = nb::tuple(options["betas"]);
  if (group.initial_lr) options["initial_lr"] = *group.initial_lr;
  return options;
}

void bind_optimizer(nb::module_& module) {
  using Options = nb::typed<nb::dict, nb::str, nb::any>;
  nb::enum_<detail::Method>(module, "_Method")
      .value("sgd", detail::Method::sgd)
      .value("adam", detail::Method::adam)
      .value("adamw", detail::Method::adamw);
  nb::class_<Optimizer> type(module, "_Optimizer");
  def_state_methods(type);
  type.def_static("make", detail::OptimizerAccess::make, "method"_a)
      .def("step", &Optimizer::step)
      .def("zero_grad", &Optimizer::zero_grad, "set_to_none"_a)
      .def("set_lr", nb::overload_cast<double>(&Optimizer::set_lr), "lr"_a)
      .def(
          "add_group",
          [](const Optimizer& self, const TensorList& params, const Options& options) {
            const std::optional<double> initial_lr = given_initial_lr(self, options);
            detail::add_group(self, params, changed_options(self, {}, options));
            detail::group_at(self, self.group_count() - 1).initial_lr = initial_lr;
          },
          "params"_a, "options"_a)
      .def(
          "options", [](const Optimizer& self, std::size_t group) -> Options { return group_options(self, group); },
          "group"_a)
      .def(
          "set_options",
          [](const Optimizer& self, std::size_t group, const Options& changes) {
            const std::optional<double> initial_lr = given_initial_lr(self, changes);
            detail::set_group_options(self, changed_options(self, detail::group_at(self, group).options, changes),
                                      group);
            if (initial_lr) detail::set_initial_lr(self, *initial_lr, group);
          },
          "group"_a, "changes"_a);

  module
      .def(
          "_clip_grad_norm",
          [](const TensorList& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
            return nn::utils::clip_grad_norm_(parameters, max_norm, {norm_type, error_if_nonfinite});
          },
          "parameters"_a, "max_norm"_a, "norm_type"_a, "error_if_nonfinite"_a)
      .def("_clip_grad_value", nn::utils::clip_grad_value_, "parameters"_a, "clip_value"_a);
}

// Schedules.

template <class Schedule, class Options, class... Fields>
optim::lr_scheduler::LRScheduler make_schedule(const Optimizer& optimizer, Fields... fields) {
  return Schedule(optimizer, Options{std::move(fields)...});
}

void bind_schedules(nb::module_& module) {
  using namespace optim::lr_scheduler;
  using Count = std::int64_t;
  using Counts = std::vector<Count>;
  using Numbers = std::vector<double>;
  using MaybeCount = std::optional<Count>;

  nb::enum_<AnnealStrategy>(module, "_AnnealStrategy")
      .value("cos", AnnealStrategy::cos)
      .value("linear", AnnealStrategy::linear);
  nb::class_<LRScheduler> type(module, "_Schedule");
  def_state_methods(type);
  type.def("step", &LRScheduler::step)
      .def("last_epoch", &LRScheduler::last_epoch)
      .def("get_last_lr", &LRScheduler::get_last_lr)
      .def_static("in_steps", make_schedule<StepLR, StepLROptions, Count, double>)
      .def_static("at_milestones", make_schedule<MultiStepLR, MultiStepLROptions, Counts, double>)
      .def_static("exponential", make_schedule<ExponentialLR, ExponentialLROptions, double>)
      .def_static("linear", make_schedule<LinearLR, LinearLROptions, double, double, Count>)
      .def_static("cosine", make_schedule<CosineAnnealingLR, CosineAnnealingLROptions, Count, double>)
      .def_static("one_cycle",
                  make_schedule<OneCycleLR, OneCycleLROptions, Numbers, MaybeCount, MaybeCount, MaybeCount, double,
                                AnnealStrategy, bool, Numbers, Numbers, double, double, bool>,
                  "optimizer"_a, "max_lr"_a, "total_steps"_a.none(), "epochs"_a.none(), "steps_per_epoch"_a.none(),
                  "pct_start"_a, "anneal_strategy"_a, "cycle_momentum"_a, "base_momentum"_a, "max_momentum"_a,
                  "div_factor"_a, "final_div_factor"_a, "three_phase"_a)
      .def_static("by_functions",
                  [](const Optimizer& optimizer, std::vector<LambdaLR::Factor> factors) -> LRScheduler {
                    return LambdaLR(optimizer, std::move(factors));
                  })
      .def_static(
          "sequential",
          [](const Optimizer& optimizer, const std::vector<LRScheduler>& members, Counts milestones) -> LRScheduler {
            return SequentialLR(optimizer, members, {std::move(milestones)});
          });
}

}  // namespace

void bind_optim(nb::module_& module) {
  detail::register_optim();
  bind_optimizer(module);
  bind_schedules(module);
}

}  // namespace tenslet::python
