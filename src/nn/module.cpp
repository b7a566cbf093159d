// The tree of modules: registering, listing and printing.

#include "tenslet/nn/module.h"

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
  const ModuleState& state = state_of(module);
  if (state.slot_names.contains(name) || state.child_positions.contains(name))
    fail<ArgumentError>("{}: expected a new name, got \"{}\", which is taken", op, name);
}

void list_modules(Module& module, const std::string& path, std::unordered_set<const ModuleState*>& seen,
                  NamedModules& list) {
  if (!seen.insert(&state_of(module)).second) return;
  list.emplace_back(path, &module);
  for (const auto& [name, child] : state_of(module).children) {
    list_modules(*child, joined(path, name), seen, list);
  }
}

void list_slots(const Module& module, const std::string& path, std::vector<NamedSlot>& list) {
  ModuleState& state = state_of(module);
  if (state.add_lazy_slots) std::call_once(state.lazy_slots_added, state.add_lazy_slots, state.slots);
  for (const bool parameters : {true, false}) {
    for (ModuleState::Slot& slot : state.slots) {
      if (slot.tensor.defined() && (slot.role == Role::parameter) == parameters)
        list.push_back({joined(path, slot.name), &slot});
    }
  }
  for (const auto& [name, child] : state_of(module).children) {
    list_slots(*child, joined(path, name), list);
  }
}

/// The parameters, or else the buffers, each under its first name.
TensorDict distinct_tensors(const Module& module, bool parameters) {
  TensorDict tensors;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [path, slot] : named_slots(module)) {
    const bool wanted = (slot->role == Role::parameter) == parameters;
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
    text.append("\n").append(inner).append("(").append(name).append("): ");
    print(*child, inner, text);
  }
  text.append("\n").append(indent).append(")");
}

Tensor& add_slot(Module& module, std::string name, Tensor tensor, Role role) {
  ModuleState& state = state_of(module);
  state.slot_names.insert(name);
  state.slots.push_back({std::move(name), role, std::move(tensor)});
  return state.slots.back().tensor;
}

}  // namespace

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
  return add_slot(*this, std::move(name), std::move(tensor), Role::parameter);
}

Tensor& Module::register_buffer(std::string name, Tensor tensor, const BufferOptions& options) {
  check_name("register_buffer", name);
  check_unused("register_buffer", *this, name);
  return add_slot(*this, std::move(name), std::move(tensor),
                  options.persistent ? Role::buffer : Role::transient_buffer);
}

void Module::add_child(std::string name, std::shared_ptr<Module> child) {
  check_name("register_module", name);
  check_unused("register_module", *this, name);
  if (!child) fail<ArgumentError>("register_module: expected a module for \"{}\", got a null pointer", name);
  for (const Module* below : child->modules()) {
    if (below->state_ == state_)
      fail<ArgumentError>("register_module: cannot make \"{}\" a child of a module that it holds, or of itself", name);
  }
  state_->children.push_back({name, std::move(child)});
  state_->child_positions.emplace(std::move(name), state_->children.size() - 1);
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
    if (seen.insert(&state_of(*child)).second) list.emplace_back(name, child.get());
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
    const ModuleState& state = *parent->state_;
    const auto found = state.child_positions.find(std::string(rest.substr(0, dot)));
    if (found == state.child_positions.end())
      fail<ArgumentError>("get_submodule: {} has no module \"{}\"", class_name(typeid(*this)), target);
    Module& child = *state.children[found->second].module;
    if (dot == std::string_view::npos) return child;
    parent = &child;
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
  state_->training = mode;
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
