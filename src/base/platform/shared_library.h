#pragma once

#include <optional>
#include <string>

namespace tenslet::detail {

/// A library that is opened at run time, and stays open until the process ends.
class SharedLibrary {
 public:
  /// `name` is a path, or a file name for the system to look for.
  static std::optional<SharedLibrary> open(const std::string& name);

  /// Sets `function` to the symbol of that name, or to null if there is none. Returns whether there is one.
  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* symbol(const char* name) const;

  void* handle_;
};

}  // namespace tenslet::detail
