#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tenslet/nn/module.h"

namespace tenslet::detail {

/// What a module's tensor is to it. An attribute is one that the module computes with, but does not list.
enum class Role : std::uint8_t { parameter, buffer, transient_buffer, attribute };

/// What a module has registered, which is also its identity.
struct ModuleState {
  struct Slot {
    std::string name;
    Role role;
    Tensor tensor;
  };
  struct Child {
    std::string name;
    /// Null where Python has put None.
    std::shared_ptr<nn::Module> module;
  };

  Slot* find_slot(std::string_view name);
  Child* find_child(std::string_view name);

  /// Modules refer to the tensors, so no slot is ever moved or erased.
  std::list<Slot> slots;
  std::vector<Child> children;
  bool training = true;

  /// Where each registered name is, so that a module of many takes no longer to add to.
  std::unordered_map<std::string_view, std::list<Slot>::iterator> slot_positions;
  std::unordered_map<std::string, std::size_t> child_positions;
};

struct ModuleAccess {
  static ModuleState& state(const nn::Module& module) { return *module.state_; }
};

inline ModuleState& state_of(const nn::Module& module) { return ModuleAccess::state(module); }

/// These register as the public functions do, but replace whatever has the name, as assignment does in Python. A tensor
/// is taken as it is.
Tensor& put_tensor(std::string_view op, nn::Module& module, std::string name, Tensor tensor, Role role);
void put_child(std::string_view op, nn::Module& module, std::string name, std::shared_ptr<nn::Module> child);

/// Takes whatever has the name out of the module's lists.
void withdraw(nn::Module& module, std::string_view name);

/// Sets the mode of this module alone.
void set_training(nn::Module& module, bool mode);

/// A slot with its dotted path.
struct NamedSlot {
  std::string path;
  ModuleState::Slot* slot;
};

/// The slots that hold a tensor, here and below, under every path that leads to them. A module's parameters come
/// first, then its buffers, and then its children's.
std::vector<NamedSlot> named_slots(const nn::Module& module);

}  // namespace tenslet::detail
