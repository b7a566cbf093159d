#include "tenslet/checkpoint.h"

#include <deque>

#include "base/fail.h"
#include "bindings.h"
#include "nn/state_dict.h"
#include "optim/undo.h"
#include "paths.h"
#include "state_dicts.h"

namespace tenslet::python {
namespace {

using detail::fail;

/// A Python object with the three methods of a state.
struct StatefulObject {
  nb::object object;
  nb::object native = nb::none();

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

/// The built-in object behind a part, or None if the user has overridden its `load_state_dict`.
nb::object native_half(nb::handle object) {
  const nb::object method = object.attr("load_state_dict");
  std::string module;
  const bool is_built_in = nb::try_cast(nb::getattr(method, "__module__", nb::none()), module) &&
                           module.starts_with("tenslet.") && nb::getattr(method, "__self__", nb::none()).is(object);
  return is_built_in ? nb::getattr(object, "_native", object) : nb::none();
}

/// An optimizer's groups hold the user's own keys in Python.
detail::UndoableLoader optimizer_loader(nb::handle object, optim::Optimizer& native) {
  return {[object, &native](TensorDict state, detail::UndoLog& log) {
    const nb::object before = object.attr("_get_own_keys")();
    const nb::object loaded = object.attr("_own_keys_after")(from_state(state));
    detail::load_undoably(native, std::move(state), log);
    log.emplace_back([object, before] { object.attr("_set_own_keys")(before); });
    object.attr("_set_own_keys")(loaded);
  }};
}

/// Lets C++ load a part directly, so that it needs no copy to go back to, and no signal can stop it half way.
void load_natively(CheckpointPart& part, nb::handle object, nb::handle native) {
  if (nb::hasattr(native, "destinations")) {
    // A module with none of the user's code in its loading gives the tensors that the state is to be swapped into.
    const nb::object destinations = native.attr("destinations")();
    if (destinations.is_none()) return;
    const auto checked = [own = to_state("load_checkpoint", destinations)](const TensorDict& state) {
      // The user may have overridden `check_state_dict`, and the swap relies on the shapes.
      detail::check_state(own, state, false);
      return own;
    };
    part.load_state_dict = detail::InPlaceLoader{part.load_state_dict, checked};
  } else if (nb::isinstance<optim::Optimizer>(native)) {
    part.load_state_dict = optimizer_loader(object, nb::cast<optim::Optimizer&>(native));
  } else if (nb::isinstance<optim::lr_scheduler::LRScheduler>(native)) {
    part.load_state_dict = detail::loader_of(nb::cast<optim::lr_scheduler::LRScheduler&>(native));
  } else if (nb::isinstance<Batcher>(native)) {
    part.load_state_dict = detail::loader_of(nb::cast<Batcher&>(native));
  }
}

/// The arguments that both functions open with.
struct CheckpointArguments {
  CheckpointArguments(std::string_view op, nb::handle path_object, nb::handle named_parts) {
    if (!is_path(path_object))
      fail<DTypeError>("{}: expected a path first, got {}", op, nb::inst_name(path_object).c_str());
    path = to_path(path_object);

    for_each_named(op, "the parts", named_parts, [&](const std::string& name, const nb::object& given) {
      // A Module goes through the adapter of tenslet/nn/_checkpoint_part.py.
      const nb::object object = nb::hasattr(given, "_checkpoint_part") ? given.attr("_checkpoint_part")() : given;
      StatefulObject& held = objects.emplace_back(StatefulObject{object});
      if (nb::isinstance<Generator>(object)) return void(parts.emplace_back(name, nb::cast<Generator&>(object)));
      for (const char* method : {"state_dict", "check_state_dict", "load_state_dict"}) {
        if (!nb::hasattr(object, method)) {
          fail<DTypeError>("{}: expected part '{}' to be a Generator or to have a method {}, got {}", op, name, method,
                           nb::inst_name(object).c_str());
        }
      }
      held.native = native_half(object);
      load_natively(parts.emplace_back(name, held), object, held.native);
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

void bind_checkpoint(nb::module_& module) {
  module.def("save_checkpoint", save_parts, "path"_a, "parts"_a, nb::kw_only(), "metadata"_a = nb::none(),
             nb::sig("def save_checkpoint(path: _Path, parts: Mapping[str, object], *, "
                     "metadata: Mapping[str, str] | None = None) -> None"),
             "Writes the state of named modules, optimizers, schedules, batchers and generators to one file.\n\n"
             "The default generator is added. The file is safetensors, and is replaced in one step.");
  module.def("load_checkpoint", load_parts, "path"_a, "parts"_a,
             nb::sig("def load_checkpoint(path: _Path, parts: Mapping[str, object]) -> dict[str, str]"),
             "Restores some or all of a checkpoint's parts, and returns its metadata.\n\n"
             "If they are all named, the default generator is restored too. All are loaded, or none is. A "
             "checkpoint that does not fit is an ArgumentError, which lists every fault.");
}

}  // namespace tenslet::python
