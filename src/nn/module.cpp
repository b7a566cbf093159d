// The tree of modules: registering, listing and printing.

#include "tenslet/nn/module.h"

#include <algorithm>

#include <ostream>
#include <unordered_set>

#include "base/fail.h"
#include "base/platform/system.h"
#include "core/zero_grad.h"
#include "nn/module_state.h"

namespace tenslet {
namespace {

using namespace detail;
using nn::Module;
using NamedModules = std::vector<std::pair<std::string, Module*>>;

std::string joined(const std::string& path, const std::string& name) { return path.empty() ? name : path + "." + name; }

/// The name of a class, without its namespaces.
std::string class_name(const std::type_info& type) {
  const std::string name = type_name(type);
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t index = 0; index < name.size(); ++index) {
    depth += static_cast<int>(name[index] == '<') - static_cast<int>(name[index] == '>');
    if (depth == 0 && name[index] == ':') start = index + 1;
  }
  return name.substr(start);
}

void check_name(std::string_view op, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos)
    fail<ArgumentError>("{}: expected a name that is not empty and has no dot, got \"{}\"", op, name);
}

void check_unused(std::string_view op, const Module& module, const std::string& name) {
  ModuleState& state = state_of(module);
  if (state.find_slot(name) != nullptr || state.find_child(name) != nullptr)
    fail<ArgumentError>("{}: expected a new name, got \"{}\", which is taken", op, name);
}

void list_modules(Module& module, const std::string& path, std::unordered_set<const ModuleState*>& seen,
                  NamedModules& list) {
  if (!seen.insert(&state_of(module)).second) return;
  list.emplace_back(path, &module);
  for (const auto& [name, child] : state_of(module).children) {
    if (child) list_modules(*child, joined(path, name), seen, list);
  }
}

void list_slots(const Module& module, const std::string& path, std::vector<NamedSlot>& list) {
  for (const bool parameters : {true, false}) {
    for (ModuleState::Slot& slot : state_of(module).slots) {
      if (slot.tensor.defined() && (slot.role == Role::parameter) == parameters)
        list.push_back({joined(path, slot.name), &slot});
    }
  }
  for (const auto& [name, child] : state_of(module).children) {
    if (child) list_slots(*child, joined(path, name), list);
  }
}

/// The parameters, or else the buffers, each under its first name.
TensorDict distinct_tensors(const Module& module, bool parameters) {
  TensorDict tensors;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [path, slot] : named_slots(module)) {
    const bool wanted = slot->role != Role::attribute && (slot->role == Role::parameter) == parameters;
    if (wanted && seen.insert(slot->tensor.id()).second) tensors[path] = slot->tensor;
  }
  return tensors;
}

TensorList values_of(const TensorDict& tensors) {
  TensorList values;
  for (const auto& entry : tensors) values.push_back(entry.second);
  return values;
}

std::vector<Module*> values_of(const NamedModules& modules) {
  std::vector<Module*> values;
  values.reserve(modules.size());
  for (const auto& entry : modules) values.push_back(entry.second);
  return values;
}

void print(const Module& module, const std::string& indent, std::string& text) {
  const std::string extra = module.extra_repr();
  const auto& children = state_of(module).children;
  text += class_name(typeid(module)) + "(";
  if (children.empty()) {
    text += extra + ")";
    return;
  }
  const std::string inner = indent + "  ";
  if (!extra.empty()) text.append("\n").append(inner).append(extra);
  for (const auto& [name, child] : children) {
    if (!child) continue;
    text.append("\n").append(inner).append("(").append(name).append("): ");
    print(*child, inner, text);
  }
  text.append("\n").append(indent).append(")");
}

void remove_child(ModuleState& state, std::string_view name) {
  const auto found = state.child_positions.find(std::string(name));
  if (found == state.child_positions.end()) return;
  const std::size_t removed = found->second;
  state.child_positions.erase(found);
  state.children.erase(state.children.begin() + static_cast<std::ptrdiff_t>(removed));
  for (auto& entry : state.child_positions) entry.second -= entry.second > removed ? 1 : 0;
}

}  // namespace

ModuleState::Slot* ModuleState::find_slot(std::string_view name) {
  const auto found = slot_positions.find(name);
  return found == slot_positions.end() ? nullptr : &*found->second;
}

ModuleState::Child* ModuleState::find_child(std::string_view name) {
  const auto found = child_positions.find(std::string(name));
  return found == child_positions.end() ? nullptr : &children[found->second];
}

Tensor& detail::put_tensor(std::string_view op, Module& module, std::string name, Tensor tensor, Role role) {
  check_name(op, name);
  ModuleState& state = state_of(module);
  remove_child(state, name);
  auto found = state.slot_positions.find(name);
  if (found == state.slot_positions.end()) {
    const auto added = state.slots.insert(state.slots.end(), {std::move(name), Role::attribute, {}});
    found = state.slot_positions.emplace(added->name, added).first;
  }
  const auto slot = found->second;
  if (slot->role == Role::attribute) state.slots.splice(state.slots.end(), state.slots, slot);
  slot->role = role;
  slot->tensor = std::move(tensor);
  return slot->tensor;
}

void detail::put_child(std::string_view op, Module& module, std::string name, std::shared_ptr<Module> child) {
  check_name(op, name);
  ModuleState& state = state_of(module);
  if (child) {
    for (const Module* below : child->modules()) {
      if (&state_of(*below) == &state)
        fail<ArgumentError>("{}: cannot make \"{}\" a child of a module that it holds, or of itself", op, name);
    }
  }
  if (ModuleState::Child* const existing = state.find_child(name)) {
    existing->module = std::move(child);
  } else {
    withdraw(module, name);
    state.children.push_back({name, std::move(child)});
    try {
      state.child_positions.emplace(std::move(name), state.children.size() - 1);
    } catch (...) {
      state.children.pop_back();
      throw;
    }
  }
}

void detail::withdraw(Module& module, std::string_view name) {
  ModuleState& state = state_of(module);
  remove_child(state, name);
  if (ModuleState::Slot* const slot = state.find_slot(name)) {
    slot->role = Role::attribute;
    slot->tensor = Tensor();
  }
}

void detail::set_training(Module& module, bool mode) { state_of(module).training = mode; }

std::vector<NamedSlot> detail::named_slots(const Module& module) {
  std::vector<NamedSlot> list;
  list_slots(module, "", list);
  return list;
}

namespace nn {

Module::Module() : state_(std::make_shared<ModuleState>()) {}
// NOLINTNEXTLINE(performance-move-constructor-init): the references in `other` need the state to live on.
Module::Module(Module&& other) noexcept : state_(other.state_) {}
Module::~Module() = default;

Tensor Module::forward(const Tensor& /*input*/) {
  fail<ArgumentError>("forward: {} does not define one that takes a single tensor", class_name(typeid(*this)));
}

Tensor& Module::register_parameter(std::string name, Tensor tensor) {
  check_name("register_parameter", name);
  check_unused("register_parameter", *this, name);
  if (tensor.defined()) {
    if (!tensor.is_leaf())
      fail<AutogradError>("register_parameter: expected a leaf for \"{}\", got the result of an op; use detach", name);
    if (!is_inexact(tensor.dtype()))
      fail<DTypeError>("register_parameter: expected a floating dtype for \"{}\", got {}", name, tensor.dtype());
    tensor.set_requires_grad();
  }
  return put_tensor("register_parameter", *this, std::move(name), std::move(tensor), Role::parameter);
}

Tensor& Module::register_buffer(std::string name, Tensor tensor, const BufferOptions& options) {
  check_unused("register_buffer", *this, name);
  return put_tensor("register_buffer", *this, std::move(name), std::move(tensor),
                    options.persistent ? Role::buffer : Role::transient_buffer);
}

void Module::add_child(std::string name, std::shared_ptr<Module> child) {
  check_unused("register_module", *this, name);
  if (!child) fail<ArgumentError>("register_module: expected a module for \"{}\", got a null pointer", name);
  put_child("register_module", *this, std::move(name), std::move(child));
}

TensorList Module::parameters() const { return values_of(named_parameters()); }
TensorDict Module::named_parameters() const { return distinct_tensors(*this, true); }
TensorList Module::buffers() const { return values_of(named_buffers()); }
TensorDict Module::named_buffers() const { return distinct_tensors(*this, false); }
std::vector<Module*> Module::children() { return values_of(named_children()); }
std::vector<Module*> Module::modules() { return values_of(named_modules()); }

NamedModules Module::named_children() {
  NamedModules list;
  std::unordered_set<const ModuleState*> seen;
  for (const auto& [name, child] : state_->children) {
    if (child && seen.insert(&state_of(*child)).second) list.emplace_back(name, child.get());
  }
  return list;
}

NamedModules Module::named_modules() {
  NamedModules list;
  std::unordered_set<const ModuleState*> seen;
  list_modules(*this, "", seen, list);
  return list;
}

Module& Module::descendant(std::string_view target) const {
  const Module* parent = this;
  for (std::string_view rest = target;;) {
    const std::size_t dot = rest.find('.');
    const ModuleState::Child* const child = parent->state_->find_child(rest.substr(0, dot));
    if (child == nullptr || !child->module)
      fail<ArgumentError>("get_submodule: {} has no module \"{}\"", class_name(typeid(*this)), target);
    if (dot == std::string_view::npos) return *child->module;
    parent = child->module.get();
    rest.remove_prefix(dot + 1);
  }
}

void Module::refuse_type(std::string_view target, const std::type_info& expected, const Module& found) {
  fail<ArgumentError>("get_submodule: expected \"{}\" to be a {}, got a {}", target, class_name(expected),
                      class_name(typeid(found)));
}

Tensor& Module::get_parameter(std::string_view target) {
  for (const auto& [path, slot] : named_slots(*this)) {
    if (slot->role == Role::parameter && path == target) return slot->tensor;
  }
  fail<ArgumentError>("get_parameter: {} has no parameter \"{}\"", class_name(typeid(*this)), target);
}

bool Module::training() const { return state_->training; }

Module& Module::train(bool mode) {
  set_training(*this, mode);
  for (Module* child : children()) child->train(mode);
  return *this;
}

void Module::zero_grad(bool set_to_none) {
  for (Tensor& parameter : parameters()) detail::zero_grad(parameter, set_to_none);
}

Module& Module::requires_grad_(bool requires_grad) {
  for (Tensor& parameter : parameters()) parameter.set_requires_grad(requires_grad);
  return *this;
}

std::string to_string(const Module& module) {
  std::string text;
  print(module, "", text);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Module& module) { return stream << to_string(module); }

}  // namespace nn
}  // namespace tenslet
