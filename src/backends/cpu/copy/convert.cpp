// Converting contiguous elements between any two dtypes.

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/simd/config.h"
#include "base/cast.h"
#include "base/dtype_dispatch.h"
#include "base/tailoring.h"
#include "tenslet/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/copy/convert.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// How elements lie in memory: bools and 16-bit floats as plain integers, which the compiler can vectorise.
template <class T>
using Bits =
    std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, std::conditional_t<is_half<T>, std::uint16_t, T>>;

template <class To, class From>
HWY_INLINE Bits<To> cast_bits(Bits<From> bits) {
  To value;
  if constexpr (is_half<From>) {
    value = cast<To>(From::from_bits(bits));
  } else if constexpr (std::is_same_v<From, bool>) {
    value = cast<To>(static_cast<std::uint8_t>(bits != 0));
  } else {
    value = cast<To>(bits);
  }
  if constexpr (is_half<To>) {
    return value.bits();
  } else {
    return value;
  }
}

template <class To, class From>
HWY_NOINLINE void convert(void* destination, const void* source, std::int64_t count) {
  auto* HWY_RESTRICT const to = static_cast<Bits<To>*>(destination);
  const auto* HWY_RESTRICT const from = static_cast<const Bits<From>*>(source);
  std::int64_t index = 0;
  if constexpr (has_float16_conversion && std::is_same_v<Computed<To>, Computed<From>> &&
                (std::is_same_v<To, Float16> || std::is_same_v<From, Float16>)) {
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> half;
    const hn::Rebind<std::uint16_t, decltype(d)> bits;
    for (; index + lanes_of<decltype(d)> <= count; index += lanes_of<decltype(d)>) {
      if constexpr (std::is_same_v<To, float>) {
        hn::StoreU(hn::PromoteTo(d, hn::BitCast(half, hn::LoadU(bits, from + index))), d, to + index);
      } else {
        hn::StoreU(hn::BitCast(bits, hn::DemoteTo(half, hn::LoadU(d, from + index))), bits, to + index);
      }
    }
  }
  for (; index < count; ++index) to[index] = cast_bits<To, From>(from[index]);
}

/// Converts in two steps, where the first is exact.
template <class To, class From>
void convert_through_float(void* to, const void* from, std::int64_t count) {
  constexpr std::int64_t piece = 1024;
  alignas(64) float floats[piece];
  for (std::int64_t done = 0; done < count; done += piece) {
    const std::int64_t length = std::min(piece, count - done);
    convert<float, From>(floats, static_cast<const Bits<From>*>(from) + done, length);
    convert<To, float>(static_cast<Bits<To>*>(to) + done, floats, length);
  }
}

/// Converts real numbers to the complex type's precision, and then gives each an imaginary part of 0.
template <class To, class From>
void convert_to_complex(void* to, const void* from, std::int64_t count) {
  using Part = typename To::value_type;
  constexpr std::int64_t piece = 512;
  alignas(64) Part parts[piece];
  for (std::int64_t done = 0; done < count; done += piece) {
    const std::int64_t length = std::min(piece, count - done);
    convert_row(parts, dtype_of<Part>, static_cast<const Bits<From>*>(from) + done, dtype_of<From>, length);
    Part* HWY_RESTRICT const pairs = static_cast<Part*>(to) + 2 * done;
    for (std::int64_t index = 0; index < length; ++index) {
      pairs[2 * index] = parts[index];
      pairs[2 * index + 1] = 0;
    }
  }
}

template <class To, class From>
void convert_parts(void* to, const void* from, std::int64_t count) {
  convert<typename To::value_type, typename From::value_type>(to, from, 2 * count);
}

template <std::size_t size>
void copy_bytes(void* to, const void* from, std::int64_t count) {
  std::memcpy(to, from, static_cast<std::size_t>(count) * size);
}

template <class To, class From>
constexpr auto converter() -> void (*)(void*, const void*, std::int64_t) {
  constexpr bool integers = std::is_integral_v<To> && std::is_integral_v<From> && !std::is_same_v<To, bool>;
  if constexpr (std::is_same_v<To, From> || (integers && sizeof(To) == sizeof(From) && !std::is_same_v<From, bool>)) {
    return copy_bytes<sizeof(To)>;
  } else if constexpr (!is_convertible(dtype_of<From>, dtype_of<To>) || !keeps_rows_of(dtype_of<From>) ||
                       !keeps_rows_of(dtype_of<To>)) {
    return nullptr;
  } else if constexpr (is_complex_type<To> && is_complex_type<From>) {
    return convert_parts<To, From>;
  } else if constexpr (is_complex_type<To>) {
    return convert_to_complex<To, From>;
  } else if constexpr (integers) {
    // Wrapping gives a signed destination the same bits as an unsigned one.
    return convert<std::make_unsigned_t<To>, From>;
  } else if constexpr ((is_half<From> && !std::is_same_v<To, float>) || (is_half<To> && sizeof(From) <= 2)) {
    return convert_through_float<To, From>;
  } else {
    return convert<To, From>;
  }
}

template <class To, class... From>
constexpr std::array converters_to{converter<To, From>()...};

template <class... Types>
constexpr auto all_converters(std::tuple<Types...> /*types*/) {
  return std::array{converters_to<Types, Types...>...};
}

}  // namespace

/// By destination and then source, in the order of DType.
constexpr auto converters = all_converters(ElementTypes());

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {

void convert_row(void* to, DType to_dtype, const void* from, DType from_dtype, std::int64_t count) {
  static constexpr auto converters = TENSLET_PER_TARGET(converters);
  const auto convert = converters[target_index()][index_of(to_dtype)][index_of(from_dtype)];
  if (!is_tailored || convert != nullptr) return convert(to, from, count);
  // A tailored build converts the dtypes that it leaves out one element at a time.
  for (std::int64_t index = 0; index < count; ++index) {
    Scalar::load(from_dtype, static_cast<const std::byte*>(from) + index * itemsize(from_dtype))
        .store(to_dtype, static_cast<std::byte*>(to) + index * itemsize(to_dtype));
  }
}

}  // namespace tenslet::detail
#endif
