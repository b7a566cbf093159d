#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tenslet {

/// The library's version, such as "0.1.0".
std::string_view version();

/// How many threads an op may use, the caller's included. It starts as TENSLET_NUM_THREADS or, without that, as the
/// number of CPUs that the affinity mask and the container's quota allow. It is lower while the system refuses
/// to start some of them; later ops, and this call, try those again.
int num_threads();

/// Uses exactly this many threads from now on, even more than there are CPUs. Results do not depend on it. Throws
/// ArgumentError unless it is from 1 to 4096.
void set_num_threads(int count);

/// The SIMD target in use: "avx512", "avx2" or "baseline". It starts as TENSLET_SIMD or, without that, as the best.
std::string_view simd_target();

/// The targets that this CPU can run, best first.
std::vector<std::string_view> simd_targets();

/// Switches target. An op that is running meanwhile may use both, which changes only its rounding. Throws ArgumentError
/// unless the name is one of `simd_targets()`.
void set_simd_target(std::string_view name);

/// The bytes of freed memory that are being kept for reuse. With the memory in use, they come to little more than the
/// most that has been in use. For a loop that needs it, they come to twice that, or to 64 MiB more.
std::int64_t cached_bytes();

/// Caps `cached_bytes()`, at 1 GiB to begin with, and frees what exceeds the cap. 0 turns the cache off.
void set_cache_limit(std::int64_t bytes);

/// Returns all cached memory to the system, and forgets the most that has been in use.
void empty_cache();

}  // namespace tenslet
