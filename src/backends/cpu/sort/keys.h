#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/cpu/sort/lines.h"
#include "tenslet/dtype.h"

// Sorting and searching along one axis: "sort", "argsort", "top_k" and "searchsorted", for any real dtype and strides.
// Elements are first mapped to keys: int32 or int64 whose ascending order is the order wanted, with NaN greatest. So
// each algorithm is compiled for two types, whatever the dtype and direction.
//
// panels.h stages the lines. quicksort.h sorts keys by a vectorised quicksort that ends in sorting networks.
// positions.h is the stable argsort, with a counting sort for few distinct keys (counting.h). least.h is top-k.

namespace tenslet::detail {

/// Maps the bits of an element to its key and back. +0 and -0 share a key, as do all NaNs, and all the nonzero bytes of
/// a bool.
template <class ElementBits, bool floating>
class KeyMap {
 public:
  using Bits = ElementBits;
  using Key = std::conditional_t<sizeof(Bits) == 8, std::int64_t, std::int32_t>;
  static constexpr bool is_float = floating;

  KeyMap(DType dtype, bool descending)
      : flipped_(static_cast<Bits>((descending ? -1 : 0) ^ (is_unsigned_integer(dtype) ? sign : 0))),
        is_bool_(dtype == DType::boolean) {
    if constexpr (floating) {
      const int fraction_bits = sizeof(Bits) == 8 ? 52 : sizeof(Bits) == 4 ? 23 : dtype == DType::float16 ? 10 : 7;
      infinity_ = static_cast<Bits>(~sign >> fraction_bits << fraction_bits);
      nan_ = static_cast<Bits>(infinity_ | infinity_ >> 1);
    }
  }

  Key key_of(Bits bits) const {
    if (sizeof(Bits) == 1 && is_bool_) bits = bits != 0;
    if constexpr (floating) {
      const auto magnitude = static_cast<Bits>(bits & ~sign);
      bits = magnitude > infinity_ ? nan_ : bits < 0 ? static_cast<Bits>(-magnitude) : magnitude;
    }
    return static_cast<Bits>(bits ^ flipped_);
  }

  Bits bits_of(Key key) const {
    const auto value = static_cast<Bits>(key ^ flipped_);
    return floating && value < 0 ? static_cast<Bits>(-value | sign) : value;
  }

  static bool is_zero(Bits bits) { return (bits & ~sign) == 0; }
  bool is_nan(Bits bits) const { return (bits & ~sign) > infinity_; }

  /// The NaN that `bits_of` gives.
  Bits nan() const { return nan_; }

 private:
  static constexpr Bits sign = std::numeric_limits<Bits>::min();

  Bits flipped_;
  bool is_bool_;
  Bits infinity_ = 0;
  Bits nan_ = 0;
};

/// Calls `visitor.template operator()<Map>()` with the KeyMap for a real dtype.
template <class Visitor>
void visit_key_map(DType dtype, Visitor&& visitor) {
  const auto of_width = [&]<class Bits>() {
    if (is_floating(dtype)) return visitor.template operator()<KeyMap<Bits, true>>();
    return visitor.template operator()<KeyMap<Bits, false>>();
  };
  switch (itemsize(dtype)) {
    case 1: return visitor.template operator()<KeyMap<std::int8_t, false>>();
    case 2: return of_width.template operator()<std::int16_t>();
    case 4: return of_width.template operator()<std::int32_t>();
    default: return of_width.template operator()<std::int64_t>();
  }
}

/// What is sorted, and which way. The keys below are int64 for a dtype of that width, and int32 for the others.
struct Ordering {
  DType dtype;
  bool descending;

  bool has_wide_keys() const { return itemsize(dtype) == 8; }
};

/// Makes the keys of contiguous elements. Returns false if they lose anything: the sign of a zero, or bits of a NaN.
bool encode_keys(const Ordering& ordering, void* keys, const std::byte* elements, std::int64_t count,
                 const KernelContext& context);

/// Turns keys back into elements, in place if they are of one width.
void decode_keys(const Ordering& ordering, std::byte* elements, const void* keys, std::int64_t count,
                 const KernelContext& context);

/// Puts what the keys lost back into sorted lines: the zeros and NaNs of the original, in their order.
void restore_lost_bits(const Ordering& ordering, std::byte* sorted, const std::byte* original, const Lines& lines,
                       const KernelContext& context);

}  // namespace tenslet::detail
