#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <string_view>

namespace tenslet::detail {

/// The SIMD targets that are compiled in, from the lowest up.
#if defined(__x86_64__)
inline constexpr std::array<std::string_view, 3> target_names{"baseline", "avx2", "avx512"};
#else
inline constexpr std::array<std::string_view, 1> target_names{"baseline"};
#endif

/// One value for each target.
template <class T>
using PerTarget = std::array<T, target_names.size()>;

template <class T, class... Others>
constexpr PerTarget<T> one_per_target(T first, Others... others) {
  static_assert(1 + sizeof...(Others) == target_names.size());
  return {first, others...};
}

/// The position of the target in use, or -1 before it has been chosen.
extern std::atomic<int> chosen_target;

/// Chooses from TENSLET_SIMD and the CPU.
std::size_t choose_target();

inline std::size_t target_index() {
  const int index = chosen_target.load(std::memory_order_relaxed);
  return index >= 0 ? static_cast<std::size_t>(index) : choose_target();
}

}  // namespace tenslet::detail
