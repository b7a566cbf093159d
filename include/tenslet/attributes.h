#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "tenslet/dtype.h"
#include "tenslet/index.h"
#include "tenslet/scalar.h"

namespace tenslet {

/// An op's non-tensor arguments: a struct whose `fields()` ties its members together, as in `auto fields() const {
/// return std::tie(axis, scale); }`. Members may be numbers, enums, Scalars, strings, index items, and optionals, lists
/// and nested structs of these. Equality, hashing and printing are derived from `fields()`.
template <class T>
concept AttributeStruct = std::is_default_constructible_v<T> && requires(const T& value) { value.fields(); };

namespace detail {

std::string describe_item(const IndexItem& item);

/// Writes a field as text that differs whenever the values differ.
template <class T>
std::string describe(const T& value) {
  std::string text;
  [[maybe_unused]] const auto append = [&text](const auto& item) {
    text += (text.empty() ? "" : ", ") + describe(item);
  };
  if constexpr (AttributeStruct<T>) {
    std::apply([&](const auto&... fields) { (append(fields), ...); }, value.fields());
    return "(" + text + ")";
  } else if constexpr (std::is_same_v<T, DType>) {
    return std::string(to_string(value));
  } else if constexpr (std::is_enum_v<T>) {
    return to_string(Scalar(static_cast<std::int64_t>(value)));
  } else if constexpr (std::is_convertible_v<T, Scalar>) {
    return to_string(Scalar(value));
  } else if constexpr (std::is_same_v<T, IndexItem>) {
    return describe_item(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return std::to_string(value.size()) + ":" + value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? describe(*value) : "none";
  } else {
    for (const auto& item : value) append(item);
    return "[" + text + "]";
  }
}

/// Whether two values of a field have the same bits.
template <class T>
bool same_field(const T& first, const T& second) {
  if constexpr (AttributeStruct<T>) {
    const auto left = first.fields();
    const auto right = second.fields();
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
      return (same_field(std::get<index>(left), std::get<index>(right)) && ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(first.fields())>>());
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T> || std::is_same_v<T, IndexItem> ||
                       std::is_same_v<T, std::string>) {
    return first == second;
  } else if constexpr (std::is_convertible_v<T, Scalar>) {
    return Scalar(first) == Scalar(second);
  } else if constexpr (requires { first.has_value(); }) {
    return first && second ? same_field(*first, *second) : !first && !second;
  } else {
    auto other = std::begin(second);
    for (const auto& item : first) {
      if (other == std::end(second) || !same_field(item, *other)) return false;
      ++other;
    }
    return other == std::end(second);
  }
}

[[noreturn]] void throw_wrong_attributes(const std::type_info& expected, const std::type_info& actual);

}  // namespace detail

/// Holds any AttributeStruct by value, without allocating unless it is large.
class Attributes {
 public:
  /// No attributes, which an op reads as the defaults of its struct.
  Attributes() noexcept {}  // NOLINT(modernize-use-equals-default): `{}` must not zero the buffer.

  template <AttributeStruct T>
  Attributes(T value) : type_(&type_of<T>) {
    if constexpr (fits<T>) {
      std::construct_at(reinterpret_cast<T*>(buffer_), std::move(value));
    } else {
      std::construct_at(reinterpret_cast<Held<T>*>(buffer_), std::make_shared<const T>(std::move(value)));
    }
  }

  Attributes(const Attributes& other) { *this = other; }

  Attributes& operator=(const Attributes& other) {
    if (this != &other) {
      reset();
      if (other.type_ != nullptr) other.type_->copy(buffer_, other.buffer_);
      type_ = other.type_;
    }
    return *this;
  }

  ~Attributes() { reset(); }

  /// The struct. Throws ArgumentError if it is of another type.
  template <AttributeStruct T>
  const T& as() const {
    if (type_ == nullptr) {
      static const T defaults{};
      return defaults;
    }
    // Each shared library has its own copy of a type's table, so if the addresses differ, compare the type ids.
    if (type_ != &type_of<T> && *type_->id != typeid(T)) detail::throw_wrong_attributes(typeid(T), *type_->id);
    return unwrap<T>(buffer_);
  }

  /// The fields as text, such as "([0, 2], true)"; empty for no attributes.
  std::string to_string() const { return type_ == nullptr ? std::string() : type_->describe(buffer_); }

  /// Equal attributes have equal hashes.
  std::size_t hash() const;

  /// True for the same type and fields of the same bits, so NaN equals itself.
  bool operator==(const Attributes& other) const {
    if (type_ == nullptr || other.type_ == nullptr) return type_ == other.type_;
    return (type_ == other.type_ || *type_->id == *other.type_->id) && type_->equal(buffer_, other.buffer_);
  }

 private:
  static constexpr std::size_t capacity = 192;

  template <class T>
  static constexpr bool fits = sizeof(T) <= capacity && alignof(T) <= alignof(std::max_align_t);

  template <class T>
  using Held = std::conditional_t<fits<T>, T, std::shared_ptr<const T>>;

  template <class T>
  static const T& unwrap(const void* buffer) {
    const Held<T>& held = *std::launder(static_cast<const Held<T>*>(buffer));
    if constexpr (fits<T>) {
      return held;
    } else {
      return *held;
    }
  }

  struct Type {
    const std::type_info* id;
    void (*copy)(void* to, const void* from);
    void (*destroy)(void* buffer);
    std::string (*describe)(const void* buffer);
    bool (*equal)(const void* first, const void* second);
  };

  template <class T>
  static constexpr Type type_of{
      &typeid(T),
      [](void* to, const void* from) {
        std::construct_at(static_cast<Held<T>*>(to), *static_cast<const Held<T>*>(from));
      },
      [](void* buffer) { std::destroy_at(static_cast<Held<T>*>(buffer)); },
      [](const void* buffer) { return detail::describe(unwrap<T>(buffer)); },
      [](const void* first, const void* second) { return detail::same_field(unwrap<T>(first), unwrap<T>(second)); },
  };

  void reset() noexcept {
    if (type_ != nullptr) std::exchange(type_, nullptr)->destroy(buffer_);
  }

  const Type* type_ = nullptr;
  alignas(std::max_align_t) std::byte buffer_[capacity];
};

}  // namespace tenslet
