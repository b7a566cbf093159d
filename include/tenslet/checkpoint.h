#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenslet/files.h"
#include "tenslet/random.h"
#include "tenslet/tensor_dict.h"

// All that a training run needs to resume, in one safetensors file. docs/checkpoints.md describes the format.

namespace tenslet {

/// An object that can be part of a checkpoint, as modules, optimizers, schedules and batchers are. `check_state_dict`
/// throws a `tenslet::Error` for any state that `load_state_dict` would refuse, and changes nothing.
template <class T>
concept Stateful = requires(T& object, const TensorDict& state) {
  TensorDict(object.state_dict());
  object.check_state_dict(state);
  object.load_state_dict(state);
};

namespace nn {
class Module;
}  // namespace nn

namespace detail {

// Wrappers for `load_state_dict`. Their type tells `load_checkpoint` which loads it can roll back without a copy.

template <class T>
struct StateLoader {
  T* object;

  void operator()(const TensorDict& state) const { object->load_state_dict(state); }
};

struct InPlaceLoader {
  std::function<void(const TensorDict&)> load;
  /// Checks a state, and gives the tensors that it is to be written to.
  std::function<TensorDict(const TensorDict&)> destinations;

  void operator()(const TensorDict& state) const { load(state); }
};

template <class Base, class Result, class... Arguments>
Base& declarer_of(Result (Base::*method)(Arguments...));

/// Picks the wrapper by the class that declares `load_state_dict`, so that a subclass's own version is not bypassed.
template <class T>
std::function<void(const TensorDict&)> loader_of(T& object) {
  if constexpr (requires { static_cast<decltype(declarer_of(&T::load_state_dict))>(object); }) {
    using Base = std::remove_reference_t<decltype(declarer_of(&T::load_state_dict))>;
    Base& base = object;
    if constexpr (std::same_as<Base, nn::Module>) {
      return InPlaceLoader{StateLoader<Base>{&base}, [&base](const TensorDict& state) {
                             base.check_state_dict(state);
                             return base.state_dict();
                           }};
    } else {
      return StateLoader<Base>{&base};
    }
  } else {
    return StateLoader<T>{&object};
  }
}

}  // namespace detail

/// A name, and a reference to an object that outlives it. The name is not empty, and has no dot or comma.
struct CheckpointPart {
  template <Stateful T>
  CheckpointPart(std::string part_name, T& object)
      : name(std::move(part_name)),
        state_dict([&object] { return TensorDict(object.state_dict()); }),
        check_state_dict([&object](const TensorDict& state) { object.check_state_dict(state); }),
        load_state_dict(detail::loader_of(object)) {}

  CheckpointPart(std::string part_name, Generator& generator);

  std::string name;
  std::function<TensorDict()> state_dict;
  std::function<void(const TensorDict&)> check_state_dict;
  std::function<void(const TensorDict&)> load_state_dict;
};

struct CheckpointOptions {
  /// Strings of your own, whose keys do not start with "tenslet_".
  Metadata metadata = {};
};

/// Writes the parts' state: `save_checkpoint(path, {{"model", net}, {"optimizer", optimizer}})`. The default generator
/// is added as "default_generator", unless a part has that name. The file is replaced by an atomic rename, so even
/// after a crash the path holds either the old checkpoint or the new one.
void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts,
                     const CheckpointOptions& options = {});

/// Restores some or all of a checkpoint's parts, and returns your metadata. If you name every part, the default
/// generator is restored too.
///
/// The parts are loaded in order, all or none: if memory runs out or a part throws, the earlier ones are rolled back.
/// Parts that do not fit are an ArgumentError, which lists every missing, unexpected and misshapen key. A file that is
/// not a checkpoint, or is of a newer version, is a FormatError.
Metadata load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);

}  // namespace tenslet
