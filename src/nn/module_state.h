#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tenslet/nn/module.h"

// src/nn holds the C++ modules: a tree of named parameters, buffers and children, and the built-in layers on it. A
// layer owns weights and options, and passes them to nn::functional (src/ops/nn) or to layer_functions.h. Python has a
// tree of its own, and shares with this one only functions of plain tensors: those of layer_functions.h, the checks and
// initialisation rules of construction.h, and the loading of state_dict.h.

namespace tenslet::detail {

/// What a tensor is to its module. A transient buffer is left out of the state dict.
enum class Role : std::uint8_t { parameter, buffer, transient_buffer };

/// What a module has registered. It lives outside the module object, so that references to it survive a move.
struct ModuleState {
  struct Slot {
    std::string name;
    Role role;
    Tensor tensor;
    /// Set for a Model's weights, whose memory its graph holds too, so that `to` cannot convert them.
    bool is_fixed = false;
  };
  struct Child {
    std::string name;
    std::shared_ptr<nn::Module> module;
  };

  /// Layers hold references to the tensors, so no slot is ever moved or erased.
  std::list<Slot> slots;
  std::vector<Child> children;
  bool training = true;

  /// If set, it is called once, before the slots are first listed. A Model finds its weights only when asked.
  std::function<void(std::list<Slot>&)> add_lazy_slots;
  std::once_flag lazy_slots_added;

  /// These make a lookup by name take constant time.
  std::unordered_set<std::string> slot_names;
  std::unordered_map<std::string, std::size_t> child_positions;
};

struct ModuleAccess {
  static ModuleState& state(const nn::Module& module) { return *module.state_; }
  /// Makes `module` a second handle to `other`.
  static void share(nn::Module& module, const nn::Module& other) { module.state_ = other.state_; }
};

inline ModuleState& state_of(const nn::Module& module) { return ModuleAccess::state(module); }

/// A slot with its dotted path.
struct NamedSlot {
  std::string path;
  ModuleState::Slot* slot;
};

/// The slots that hold a tensor, here and below, under every path that leads to them. A module's parameters come
/// first, then its buffers, and then its children's.
std::vector<NamedSlot> named_slots(const nn::Module& module);

}  // namespace tenslet::detail
