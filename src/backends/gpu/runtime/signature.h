#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tenslet/dtype.h"

// What a kernel is specialised for. A Launch lists it as Items, whose bytes are the key of the compiled kernel, and
// only a key that is new is turned into source.

namespace tenslet::detail::gpu {

/// An identifier in a kernel. It is always a literal of ours, so no text of a user's can reach generated source.
struct Name {
  consteval Name(const char* literal) : text(literal) {}

  /// The name with a number behind it: x0, x1 and so on.
  Name operator[](std::size_t position) const {
    Name numbered = *this;
    numbered.number = static_cast<std::int32_t>(position);
    return numbered;
  }

  const char* text;
  std::int32_t number = -1;
};

/// Each is the Launch method of that name, unless it says otherwise.
enum class ItemKind : std::uint8_t {
  /// The first two items name these, and the third holds the size of a group and whether `index_t` has 64 bits.
  file,
  kernel,
  grid,
  input,
  /// An input that is one number from the host.
  input_by_value,
  output,
  index,
  number,
  divisor,
  /// Its value is the length.
  table,
  /// Its value is the rank. An `offset` follows for each operand.
  walk,
  offset,
  constant,
  type,
  /// Its value is the address of a Code.
  code,
  fault,
};

struct Item {
  Item(ItemKind what, Name name, std::int64_t count = 0, DType in_memory = {}, DType in_kernel = {})
      : text(name.text), value(count), number(name.number), kind(what), stored(in_memory), computed(in_kernel) {}

  const char* text;
  std::int64_t value;
  std::int32_t number;
  ItemKind kind;
  DType stored;
  DType computed;
  /// For `grid`.
  bool is_wide = false;
};

static_assert(std::has_unique_object_representations_v<Item>);

/// Whether the kernel has a float64 or a complex128 value.
bool uses_float64(std::span<const Item> items);

/// The whole source of the kernel, for either driver's compiler.
std::string kernel_source(std::span<const Item> items);

}  // namespace tenslet::detail::gpu
