#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "tenslet/nn/module.h"

namespace tenslet::nn {

/// Modules that are named "0", "1" and so on. It computes nothing itself.
class ModuleList : public Module {
 public:
  ModuleList() = default;
  /// Each child is a module, which is moved in, or a `std::shared_ptr` to one.
  template <class... Children>
  explicit ModuleList(Children... list) {
    (append(std::move(list)), ...);
  }

  template <std::derived_from<Module> Child>
  Child& append(Child child) {
    return add(std::to_string(size()), std::move(child));
  }
  template <std::derived_from<Module> Child>
  Child& append(std::shared_ptr<Child> child) {
    return register_module(std::to_string(size()), std::move(child));
  }

  std::int64_t size() const;
  /// A negative index counts from the end. Throws IndexError for one out of range.
  Module& operator[](std::int64_t index) const;

  /// The same, as the type that it has. Throws ArgumentError for another.
  template <std::derived_from<Module> Child>
  Child& at(std::int64_t index) const {
    return get_submodule<Child>(name_at(index));
  }

 private:
  const std::string& name_at(std::int64_t index) const;
};

/// Calls its children in turn: `nn::Sequential{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 10)}`. `add` appends
/// one under a name of your own. A Sequential that is given only another is that one, moved: `append` nests it.
class Sequential : public ModuleList {
 public:
  Sequential() = default;
  template <class... Children>
  explicit Sequential(Children... list) : ModuleList() {
    (append(std::move(list)), ...);
  }

  Tensor forward(const Tensor& input) override;
};

}  // namespace tenslet::nn
