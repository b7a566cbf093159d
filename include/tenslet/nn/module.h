#pragma once

#include <concepts>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

// Module, the base of every layer and network. It keeps the tensors that are to be trained and saved, by name, so that
// optimizers and checkpoints can find them.

namespace tenslet::detail {
struct ModuleState;
struct ModuleAccess;
}  // namespace tenslet::detail

namespace tenslet::nn {

/// The keys that a load without `strict` passes over.
struct IncompatibleKeys {
  /// The module's, which the tensors lack.
  std::vector<std::string> missing_keys;
  /// The tensors', which the module lacks.
  std::vector<std::string> unexpected_keys;
};

struct LoadStateOptions {
  /// Whether a missing or unexpected key is an error. A tensor that does not fit its key always is.
  bool strict = true;
};

struct BufferOptions {
  /// Whether the buffer is in `state_dict()`.
  bool persistent = true;
};

/// A layer or a network: parameters, buffers and child modules by name, and a function of them.
///
///     struct Net : nn::Module {
///       nn::Conv2d& conv = add("conv", nn::Conv2d(1, 8, 3, {.padding = 1}));
///       nn::Linear& fc = add<nn::Linear>("fc", 8 * 28 * 28, 10);
///       Tensor& gain = register_parameter("gain", ones({10}));
///
///       Tensor forward(const Tensor& x) override { return gain * fc(relu(conv(x)).reshape({x.size(0), -1})); }
///     };
///
/// A module can be moved, but not copied. What it has registered lives outside the object, so references such as these
/// stay valid, in the module that was moved from as well. To share a module, hold it in a `std::shared_ptr`.
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// What the module computes from one tensor. Unless it is overridden, it throws ArgumentError.
  virtual Tensor forward(const Tensor& input);
  Tensor operator()(const Tensor& input) { return forward(input); }

  // Registering. A name that is empty, has a dot, or is taken is an ArgumentError.

  /// Adds a tensor to train, and makes it require gradients. Returns the module's own handle, so assigning another
  /// parameter to that ties the two. An undefined tensor holds the place of an absent one. Throws AutogradError if a
  /// recorded op made the tensor, and DTypeError unless it can have gradients.
  Tensor& register_parameter(std::string name, Tensor tensor);
  /// Adds a tensor that is saved and converted with the parameters, but not trained.
  Tensor& register_buffer(std::string name, Tensor tensor, const BufferOptions& options = {});

  /// Adds a child, which other modules may hold too. Throws ArgumentError if it is null, or holds this module.
  template <std::derived_from<Module> Child>
  Child& register_module(std::string name, std::shared_ptr<Child> child) {
    Child* const added = child.get();
    add_child(std::move(name), std::move(child));
    return *added;
  }

  /// Takes over a child: `add("fc", nn::Linear(4, 2, {.bias = false}))`.
  template <std::derived_from<Module> Child>
  Child& add(std::string name, Child child) {
    return register_module(std::move(name), std::make_shared<Child>(std::move(child)));
  }

  /// Makes a child from its constructor's arguments: `add<nn::Linear>("fc", 4, 2)`.
  template <std::derived_from<Module> Child, class... Arguments>
  Child& add(std::string name, Arguments&&... arguments) {
    return register_module(std::move(name), std::make_shared<Child>(std::forward<Arguments>(arguments)...));
  }

  // Listing. A module's own come before its children's, each in the order of registration, and with a dotted path for a
  // name. Whatever is shared is listed once, under its first name.

  /// The parameters of this module and of all below it, frozen ones included.
  TensorList parameters() const;
  TensorDict named_parameters() const;
  TensorList buffers() const;
  TensorDict named_buffers() const;

  std::vector<Module*> children();
  std::vector<std::pair<std::string, Module*>> named_children();
  /// This module, whose name is empty, and all below it.
  std::vector<Module*> modules();
  std::vector<std::pair<std::string, Module*>> named_modules();

  /// The module at a dotted path. Throws ArgumentError if there is none of that type.
  template <std::derived_from<Module> Child = Module>
  Child& get_submodule(std::string_view target) const {
    Module& found = descendant(target);
    auto* const child = dynamic_cast<Child*>(&found);
    if (child == nullptr) refuse_type(target, typeid(Child), found);
    return *child;
  }

  /// The handle of the parameter at a dotted path, to read or to assign to. Throws ArgumentError if there is none.
  Tensor& get_parameter(std::string_view target);

  // State.

  /// The parameters and persistent buffers, with PyTorch's keys and order; a shared one is under each of its names. The
  /// tensors are detached, and share storage with the module's.
  TensorDict state_dict() const;
  /// Copies the tensors into the module's own, so optimizers and ties go on working, and converts between floating
  /// dtypes. Throws ArgumentError, which lists every missing, unexpected and misshapen key, and then changes nothing.
  IncompatibleKeys load_state_dict(const TensorDict& tensors, const LoadStateOptions& options = {});
  /// Throws or returns as `load_state_dict` would, and changes nothing.
  IncompatibleKeys check_state_dict(const TensorDict& tensors, const LoadStateOptions& options = {}) const;

  /// Whether dropout and batch normalisation act as in training, which they do at first.
  bool training() const;
  /// Sets `training()`, here and below.
  virtual Module& train(bool mode);
  Module& train() { return train(true); }
  Module& eval() { return train(false); }

  /// Clears the parameters' gradients, to nothing or else to zeros.
  void zero_grad(bool set_to_none = true);
  /// Freezes the parameters with `false`, and thaws them with `true`.
  Module& requires_grad_(bool requires_grad = true);
  /// Converts the floating parameters, their gradients and the floating buffers to a floating dtype, keeping ties and
  /// memory order. Optimizers follow, with their running state; handles that you copied earlier keep the old tensors.
  /// Throws ArgumentError, and changes nothing, if it would convert a Model's weights.
  Module& to(DType dtype);
  /// The same, but moves all parameters, gradients and buffers to a device.
  Module& to(Device device);

  /// The text in parentheses after the class's name, where the module is printed.
  virtual std::string extra_repr() const { return {}; }

 private:
  friend struct detail::ModuleAccess;

  void add_child(std::string name, std::shared_ptr<Module> child);
  Module& descendant(std::string_view target) const;
  [[noreturn]] static void refuse_type(std::string_view target, const std::type_info& expected, const Module& found);

  std::shared_ptr<detail::ModuleState> state_;
};

/// The tree of modules, one to a line.
std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace tenslet::nn
