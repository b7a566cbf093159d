#pragma once

#include <bit>
#include <cstdint>

namespace tenslet {

/// An IEEE 754 binary16 value. It is a storage type: arithmetic on it happens in `float`.
class Float16 {
 public:
  Float16() = default;

  /// Rounds to nearest, ties to even. Values beyond 65504 overflow to infinity.
  constexpr explicit Float16(float value) : bits_(round(value)) {}

  constexpr operator float() const {
    const std::uint32_t magnitude = bits_ & 0x7FFFU;
    const std::uint32_t rebiased = (magnitude << 13U) + (magnitude >= 0x7C00U ? 0x7000'0000U : 0x3800'0000U);
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < 0x400U ? subnormal : rebiased) | ((bits_ & 0x8000U) << 16U));
  }

  constexpr std::uint16_t bits() const { return bits_; }
  static constexpr Float16 from_bits(std::uint16_t bits) { return std::bit_cast<Float16>(bits); }

 private:
  static constexpr std::uint16_t round(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7FFF'FFFFU;
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0xFFFFU;
    const std::uint32_t normal = (magnitude - 0x3800'0000U + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    const std::uint32_t finite = magnitude < 0x3880'0000U ? subnormal : normal;
    const std::uint32_t not_finite = magnitude > 0x7F80'0000U ? 0x7E00U : 0x7C00U;
    return static_cast<std::uint16_t>((magnitude < 0x4780'0000U ? finite : not_finite) | ((bits >> 16U) & 0x8000U));
  }

  std::uint16_t bits_;
};

/// The upper half of a `float`: the same range, with 8 bits of precision. A storage type, like `Float16`.
class BFloat16 {
 public:
  BFloat16() = default;

  /// Rounds to nearest, ties to even.
  constexpr explicit BFloat16(float value) : bits_(round(value)) {}

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16U); }

  constexpr std::uint16_t bits() const { return bits_; }
  static constexpr BFloat16 from_bits(std::uint16_t bits) { return std::bit_cast<BFloat16>(bits); }

 private:
  static constexpr std::uint16_t round(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7FFF'FFFFU) > 0x7F80'0000U;
    return static_cast<std::uint16_t>((is_nan ? bits | 0x40'0000U : bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
  }

  std::uint16_t bits_;
};

}  // namespace tenslet
