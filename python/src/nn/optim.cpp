// Optimizers, schedules and clipping, which tenslet.optim and tenslet.nn.utils give their public form; the batcher; and
// checkpoints.

#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "bindings.h"
#include "ops/optimizer_steps.h"
#include "optim/optimizer.h"
#include "tenslet/batcher.h"
#include "tenslet/checkpoint.h"
#include "tenslet/schedules.h"

namespace tenslet::python {
namespace {

using detail::fail;
using detail::Hyperparameters;
using optim::Optimizer;
using StateDict = nb::typed<nb::dict, nb::str, Tensor>;

// State dicts.

StateDict from_state(const TensorDict& state) {
  nb::dict tensors;
  for (const auto& [key, tensor] : state) tensors[nb::cast(key)] = from_tensor(tensor);
  return tensors;
}

/// Calls `visit(key, value)` for each item of a mapping whose keys are strings.
template <class Visit>
void for_each_named(std::string_view op, std::string_view role, nb::handle mapping, Visit visit) {
  if (!nb::isinstance(mapping, nb::module_::import_("collections.abc").attr("Mapping")))
    fail<DTypeError>("{}: expected {} to be a dict, got {}", op, role, nb::inst_name(mapping).c_str());
  for (const nb::handle item : nb::list(mapping.attr("items")())) {
    std::string key;
    if (!nb::try_cast(item[0], key))
      fail<DTypeError>("{}: expected each key of {} to be a str, got {}", op, role, nb::repr(item[0]).c_str());
    visit(key, nb::object(item[1]));
  }
}

TensorDict to_state(std::string_view op, nb::handle mapping) {
  TensorDict state;
  for_each_named(op, "the state", mapping,
                 [&](const std::string& key, nb::handle value) { state[key] = to_tensor(value); });
  return state;
}

template <Stateful T>
void def_state_methods(nb::class_<T>& type) {
  type.def(
          "state_dict", [](const T& self) { return from_state(self.state_dict()); },
          "All that is needed to resume, as named tensors.")
      .def(
          "check_state_dict",
          [](const T& self, nb::handle state) { self.check_state_dict(to_state("check_state_dict", state)); },
          "state_dict"_a, "Raises what `load_state_dict` would, and changes nothing.")
      .def(
          "load_state_dict",
          [](T& self, nb::handle state) { self.load_state_dict(to_state("load_state_dict", state)); }, "state_dict"_a,
          "Resumes from a state. One that does not fit changes nothing.");
}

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
            if (initial_lr) detail::group_at(self, group).initial_lr = initial_lr;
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

// The batcher.

struct ResumableBatcher : Batcher {
  using Batcher::Batcher;

  void load_state_dict(const TensorDict& state) {
    Batcher::load_state_dict(state);
    just_loaded = true;
  }

  /// No loop has begun or gone on since a state was loaded.
  bool just_loaded = false;
};

/// Runs to the end of one epoch, and then stays exhausted.
///
/// `zip` and `islice` stop after the last batch without asking for another, which leaves the epoch open, so a new loop
/// ends it first. One that resumes from a checkpoint stands for the loop that was interrupted, and ends with it.
class EpochIterator {
 public:
  explicit EpochIterator(ResumableBatcher& batcher)
      : batcher_(&batcher), rolls_over_(!std::exchange(batcher.just_loaded, false) && batcher.position() > 0) {}

  std::optional<TensorList> next() {
    if (batcher_ == nullptr) return std::nullopt;
    const bool resumes = std::exchange(batcher_->just_loaded, false);
    const bool rolls_over = std::exchange(rolls_over_, false) && !resumes;
    std::optional<TensorList> batch = batcher_->next();
    if (!batch && rolls_over) batch = batcher_->next();
    if (!batch) batcher_ = nullptr;
    return batch;
  }

 private:
  ResumableBatcher* batcher_;
  bool rolls_over_;
};

void bind_batcher(nb::module_& module) {
  nb::class_<EpochIterator>(module, "_EpochIterator")
      .def(
          "__iter__", [](EpochIterator& self) -> EpochIterator& { return self; }, nb::rv_policy::none)
      .def("__next__", [](EpochIterator& self) {
        std::optional<TensorList> batch = self.next();
        if (!batch) throw nb::stop_iteration();
        return to_tuple(std::move(*batch));
      });

  nb::class_<ResumableBatcher> type(
      module, "Batcher",
      "Cuts tensors of equal length into batches.\n\nA loop over it gives tuples, up to the end of the epoch from "
      "wherever it stands. The order depends on `seed` and the epoch alone. Each step takes `world_size * batch_size` "
      "samples, or what is left, and gives this rank an even share.");
  def_state_methods(type);
  type.def(
          "__init__",
          [](ResumableBatcher* self, nb::handle tensors, std::int64_t batch_size, bool shuffle, bool drop_last,
             std::uint64_t seed, std::int64_t rank, std::int64_t world_size) {
            if (!nb::isinstance<nb::list>(tensors) && !nb::isinstance<nb::tuple>(tensors))
              fail<DTypeError>("Batcher: expected a list or a tuple of tensors, got {}",
                               nb::inst_name(tensors).c_str());
            TensorList list;
            for (const nb::handle item : tensors) list.push_back(to_tensor(item));
            std::construct_at(self, std::move(list),
                              BatcherOptions{batch_size, shuffle, drop_last, seed, rank, world_size});
          },
          "tensors"_a, "batch_size"_a = 1, nb::kw_only(), "shuffle"_a = true, "drop_last"_a = false, "seed"_a = 0,
          "rank"_a = 0, "world_size"_a = 1,
          nb::sig("def __init__(self, tensors: Sequence[_Operand], batch_size: int = 1, *, shuffle: bool = True, "
                  "drop_last: bool = False, seed: int = 0, rank: int = 0, world_size: int = 1) -> None"))
      .def(
          "__iter__", [](ResumableBatcher& self) { return EpochIterator(self); }, nb::keep_alive<0, 1>())
      .def("__len__", &Batcher::size, "The number of batches in a whole epoch.")
      .def_prop_ro("epoch", &Batcher::epoch, "The number of epochs that have ended.")
      .def_prop_ro("position", &Batcher::position, "The samples that all ranks have been given in this epoch.");
}

// Checkpoints.

/// A Python object with the three methods of a state.
struct StatefulObject {
  nb::object object;

  TensorDict state_dict() const { return to_state("save_checkpoint", object.attr("state_dict")()); }
  void load_state_dict(const TensorDict& state) const { object.attr("load_state_dict")(from_state(state)); }

  /// A refusal becomes a C++ error, so that it is listed with those of the other parts.
  void check_state_dict(const TensorDict& state) const {
    try {
      object.attr("check_state_dict")(from_state(state));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError) && !error.matches(nb::module_::import_("tenslet").attr("Error"))) throw;
      throw ArgumentError(nb::str(error.value()).c_str());
    }
  }
};

/// The arguments that both functions open with.
struct CheckpointArguments {
  CheckpointArguments(std::string_view op, nb::handle path_object, nb::handle named_parts) {
    if (!nb::isinstance<nb::str>(path_object) && !nb::hasattr(path_object, "__fspath__"))
      fail<DTypeError>("{}: expected a path first, got {}", op, nb::inst_name(path_object).c_str());
    const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path_object));
    path = std::string(encoded.c_str(), encoded.size());

    for_each_named(op, "the parts", named_parts, [&](const std::string& name, const nb::object& object) {
      StatefulObject& held = objects.emplace_back(StatefulObject{object});
      if (nb::isinstance<Generator>(object)) return void(parts.emplace_back(name, nb::cast<Generator&>(object)));
      for (const char* method : {"state_dict", "check_state_dict", "load_state_dict"}) {
        if (!nb::hasattr(object, method)) {
          fail<DTypeError>("{}: expected part '{}' to be a Generator or to have a method {}, got {}", op, name, method,
                           nb::inst_name(object).c_str());
        }
      }
      parts.emplace_back(name, held);
    });
  }

  std::filesystem::path path;
  /// What the parts refer to, which must not move.
  std::deque<StatefulObject> objects;
  std::vector<CheckpointPart> parts;
};

void save_parts(nb::handle path, nb::handle parts, nb::handle metadata) {
  const CheckpointArguments arguments("save_checkpoint", path, parts);
  CheckpointOptions options;
  if (!metadata.is_none()) {
    for_each_named("save_checkpoint", "metadata", metadata, [&](const std::string& key, nb::handle value) {
      if (!nb::try_cast(value, options.metadata[key]))
        fail<DTypeError>("save_checkpoint: expected each value of metadata to be a str, got {}",
                         nb::repr(value).c_str());
    });
  }
  save_checkpoint(arguments.path, arguments.parts, options);
}

nb::dict load_parts(nb::handle path, nb::handle parts) {
  const CheckpointArguments arguments("load_checkpoint", path, parts);
  nb::dict metadata;
  for (const auto& [key, value] : load_checkpoint(arguments.path, arguments.parts)) metadata[nb::cast(key)] = value;
  return metadata;
}

}  // namespace

void bind_optim(nb::module_& module) {
  detail::register_optim();
  bind_optimizer(module);
  bind_schedules(module);
  bind_batcher(module);
  module.def("save_checkpoint", save_parts, "path"_a, "parts"_a, nb::kw_only(), "metadata"_a = nb::none(),
             nb::sig("def save_checkpoint(path: _Path, parts: Mapping[str, object], *, "
                     "metadata: Mapping[str, str] | None = None) -> None"),
             "Writes the state of named modules, optimizers, schedules, batchers and generators to one file.\n\n"
             "The default generator is added. The file is safetensors, and is replaced in one step.");
  module.def("load_checkpoint", load_parts, "path"_a, "parts"_a,
             nb::sig("def load_checkpoint(path: _Path, parts: Mapping[str, object]) -> dict[str, str]"),
             "Restores some or all of a checkpoint's parts, and returns its metadata.\n\n"
             "If they are all named, the default generator is restored too. A checkpoint that does not fit is an "
             "ArgumentError, which lists every fault, and changes nothing.");
}

}  // namespace tenslet::python
