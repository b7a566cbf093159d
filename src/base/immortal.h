#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace tenslet::detail {

/// A static that is never destroyed, so that it still works in the destructors of the user's statics and in threads
/// that outlive `main`.
template <class T>
class Immortal {
 public:
  template <class... Arguments>
  explicit Immortal(Arguments&&... arguments)
      : value_(std::construct_at(reinterpret_cast<T*>(buffer_), std::forward<Arguments>(arguments)...)) {}

  /// Starts afresh without running the destructor: for the child of a fork, where the old value's threads are gone.
  void abandon() { value_ = std::construct_at(reinterpret_cast<T*>(buffer_)); }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  alignas(T) std::byte buffer_[sizeof(T)];
  T* value_;
};

}  // namespace tenslet::detail
