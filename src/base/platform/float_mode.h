#pragma once

#include <cstdint>
#include <optional>

namespace tenslet::detail {

/// The settings of a thread that decide floating-point results: how it rounds, and whether it takes subnormal numbers
/// for zero. The flags of past exceptions are no part of it. <cfenv> saves those too, at many times the cost.
using FloatMode = std::uint32_t;

#if defined(__x86_64__)

// The x87's control word, which the C library reads the rounding from, above the control bits of MXCSR.

/// "Flush to zero" and "denormals are zero".
inline constexpr FloatMode subnormals_as_zero = 0x8040U;
inline constexpr FloatMode rounding_bits = 0x0C00'6000U;
inline constexpr std::uint32_t mxcsr_control_bits = 0xFFC0U;

inline FloatMode float_mode() {
  std::uint16_t word = 0;
  asm volatile("fnstcw %0" : "=m"(word));
  return (FloatMode{word} << 16U) | (__builtin_ia32_stmxcsr() & mxcsr_control_bits);
}

inline void set_float_mode(FloatMode mode) {
  const auto word = static_cast<std::uint16_t>(mode >> 16U);
  const std::uint32_t mxcsr = (__builtin_ia32_stmxcsr() & ~mxcsr_control_bits) | (mode & mxcsr_control_bits);
  asm volatile("fldcw %0; ldmxcsr %1" : : "m"(word), "m"(mxcsr) : "memory");
}

#elif defined(__aarch64__)

// FPCR, whose upper half is reserved.

/// "Flush to zero".
inline constexpr FloatMode subnormals_as_zero = 1U << 24U;
inline constexpr FloatMode rounding_bits = 3U << 22U;

inline FloatMode float_mode() {
  std::uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  return static_cast<FloatMode>(fpcr);
}

inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{mode}) : "memory"); }

#else

inline constexpr FloatMode subnormals_as_zero = 0;
inline constexpr FloatMode rounding_bits = 0;

inline FloatMode float_mode() { return 0; }
inline void set_float_mode(FloatMode /*mode*/) {}

#endif

/// Keeps this thread in a mode while it lives.
class InFloatMode {
 public:
  explicit InFloatMode(FloatMode mode) { set_float_mode(mode); }
  InFloatMode(const InFloatMode&) = delete;
  InFloatMode& operator=(const InFloatMode&) = delete;
  ~InFloatMode() { set_float_mode(previous_); }

 private:
  FloatMode previous_ = float_mode();
};

/// Every kernel runs while one lives. Their range reductions rely on rounding to nearest: in another direction, `tanh`
/// would be off by a hundredth.
class RoundingToNearest {
 public:
  RoundingToNearest() {
    // No other rounding makes these equal, and this is quicker than reading the mode.
    const volatile float tiny = 0x1p-60F;
    if (1 + tiny != 1 - tiny) [[unlikely]]
      mode_.emplace(float_mode() & ~rounding_bits);
  }

 private:
  std::optional<InFloatMode> mode_;
};

}  // namespace tenslet::detail
