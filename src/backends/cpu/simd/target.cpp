#include "backends/cpu/simd/target.h"

#include <hwy/targets.h>

#include <string>

#include "base/fail.h"
#include "base/platform/system.h"
#include "tenslet/runtime.h"

namespace tenslet {
namespace {

using detail::fail;
using detail::target_names;

/// How many of the targets this CPU can run; each needs all that the one before it needs.
std::size_t supported_count() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2")) fail<Error>("simd_target: Tenslet needs a CPU with SSE4.2");
  const std::int64_t supported = hwy::SupportedTargets();
  if ((supported & HWY_AVX3) != 0) return 3;
  if ((supported & HWY_AVX2) != 0) return 2;
#endif
  return 1;
}

int find_target(std::string_view who, std::string_view name) {
  std::string choices;
  for (std::size_t index = supported_count(); index-- > 0;) {
    if (target_names[index] == name) return static_cast<int>(index);
    choices += std::string(target_names[index]) + (index > 0 ? ", " : "");
  }
  fail<ArgumentError>("{}: expected a target that this CPU has ({}), got \"{}\"", who, choices, name);
}

}  // namespace

std::atomic<int> detail::chosen_target = -1;

std::size_t detail::choose_target() {
  const std::optional<std::string> setting = environment_variable("TENSLET_SIMD");
  int unset = -1;
  chosen_target.compare_exchange_strong(
      unset, setting ? find_target("TENSLET_SIMD", *setting) : static_cast<int>(supported_count()) - 1);
  return static_cast<std::size_t>(chosen_target.load());
}

std::string_view simd_target() { return target_names[detail::target_index()]; }

std::vector<std::string_view> simd_targets() {
  return {target_names.rend() - static_cast<std::ptrdiff_t>(supported_count()), target_names.rend()};
}

void set_simd_target(std::string_view name) { detail::chosen_target = find_target("set_simd_target", name); }

}  // namespace tenslet
