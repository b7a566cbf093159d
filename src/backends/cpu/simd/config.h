#pragma once

// Run-time SIMD dispatch, on Highway. A kernel is written once, compiled for each target (SSE4, AVX2 and AVX-512 on
// x86-64, one elsewhere), and called through a table, so one binary runs at full speed on any CPU.
//
// A file with SIMD code includes this header, which chooses the targets, and then hwy/foreach_target.h, which compiles
// the file again for each in its own HWY_NAMESPACE. `TENSLET_PER_TARGET(name)[target_index()]` is the instance in use
// (target.h). Headers named -inl.h are compiled for each target too: portable-inl.h has the primitives that Highway
// lacks, and exponential-inl.h the transcendental functions.

#include "backends/cpu/simd/target.h"

#if defined(__x86_64__)
// The baseline is x86-64-v2, as NumPy's is. Highway 1.0.3 has nothing lower but scalar code.
#define HWY_WANT_SSE4 1
#define HWY_DISABLE_PCLMUL_AES
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_SSE4 | HWY_AVX2 | HWY_AVX3))

/// The instances of a per-target function or constant, in the order of PerTarget.
#define TENSLET_EACH_TARGET(name) N_SSE4::name, N_AVX2::name, N_AVX3::name
#else
#define HWY_COMPILE_ONLY_STATIC
// The kernels keep vectors in arrays and structs, which scalable vectors do not allow.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#define TENSLET_EACH_TARGET(name) HWY_STATIC_DISPATCH(name)
#endif

/// Those instances, collected in a PerTarget.
#define TENSLET_PER_TARGET(name) one_per_target(TENSLET_EACH_TARGET(name))
