// The start of every kernel. It hides the differences between OpenCL C 1.2 and CUDA, so that the other files can keep to
// the C that both share. runtime/launch.h says how a kernel gets its arguments.
//
// - A file holds helpers, which are DEVICE functions or macros, and then kernels: `KERNEL(name) {` up to a `}` that
//   starts a line. A helper that needs the kernel's arguments takes PARAMETERS, and is called with ARGUMENTS.
// - The grid has one axis. A group has at most 256 threads, and 32 KiB of SHARED arrays, declared in the kernel's body.
// - Products and sums are never fused, so call fma. A literal with a point needs an `f`, since f64 may be absent.
// - `Launch::type("T", dtype)` defines T, T_IS_BOOL, T_IS_SIGNED (an integer), T_IS_FLOAT, T_IS_COMPLEX, T_BITS (in
//   memory), T_LOWEST, T_HIGHEST (infinite for floats), T_WRAPPING (in which integers overflow safely), T_REAL,
//   T_COMPLEX(real, imag), T_STORED, T_DECODE(element) and T_ENCODE(value).

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#if USES_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef long i64;
typedef ulong u64;
#else
typedef long long i64;
typedef unsigned long long u64;
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;

#ifdef __OPENCL_VERSION__

#define IS_CUDA 0
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define DEVICE static inline __attribute__((always_inline))
// What a pointer points into.
#define GLOBAL __global
#define LOCAL __local
// An array that a group shares.
#define SHARED __local
#define THREAD ((int)get_local_id(0))
#define GROUP ((index_t)get_group_id(0))
#define GROUP_COUNT ((index_t)get_num_groups(0))
// Orders a group's accesses to SHARED arrays, or to global memory too. Every thread of the group must reach it.
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define bits_of_f32 as_uint
#define f32_of_bits as_float
#define bits_of_f64 as_ulong
#define f64_of_bits as_double
#define multiply_high_u32(a, b) mul_hi((u32)(a), (u32)(b))
#define multiply_high_u64(a, b) mul_hi((u64)(a), (u64)(b))
#define leading_zeros_u64(x) ((int)clz((u64)(x)))

DEVICE f32 decode_float16(u16 element) { return vload_half(0, (const half*)&element); }

DEVICE u16 encode_float16(f32 value) {
  u16 element;
  vstore_half_rte(value, 0, (half*)&element);
  return element;
}

#else

#define IS_CUDA 1
#define ENTRY extern "C" __global__ void __launch_bounds__(GROUP_SIZE)
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD ((int)threadIdx.x)
#define GROUP ((index_t)blockIdx.x)
#define GROUP_COUNT ((index_t)gridDim.x)
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()

#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FC00000)
#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
#define f64_of_bits(x) __longlong_as_double((i64)(x))
#define multiply_high_u32 __umulhi
#define multiply_high_u64 __umul64hi
#define leading_zeros_u64(x) __clzll((i64)(x))
// OpenCL's names for the atomics on 32-bit integers.
#define atomic_add atomicAdd
#define atomic_min atomicMin
#define atomic_max atomicMax
#define atomic_cmpxchg atomicCAS

DEVICE f32 decode_float16(u16 element) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element));
  return value;
}

DEVICE u16 encode_float16(f32 value) {
  u16 element;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element) : "f"(value));
  return element;
}

#endif

#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UNROLLED _Pragma("unroll")
#define GLOBAL_THREAD (GROUP * GROUP_SIZE + THREAD)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

// Indices.

#if WIDE_INDEX
typedef i64 index_t;
typedef u64 uindex_t;
#define QUOTIENT(i, inverse) ((index_t)((u64)(i) / (inverse)))
#else
typedef i32 index_t;
typedef u32 uindex_t;
#define QUOTIENT(i, inverse) ((index_t)((multiply_high_u32(i, (u32)(inverse)) + (u32)(i)) >> (u32)((inverse) >> 32)))
#endif

#define DIVIDE(i, divisor) QUOTIENT(i, divisor##_inverse)
#define MODULO(i, divisor) ((i) - QUOTIENT(i, divisor##_inverse) * divisor)

// Dtypes.

typedef struct {
  f32 real, imag;
} c64;

DEVICE c64 make_c64(f32 real, f32 imag) {
  const c64 z = {real, imag};
  return z;
}

DEVICE f32 decode_bfloat16(u16 element) { return f32_of_bits((u32)element << 16); }

DEVICE u16 encode_bfloat16(f32 value) {
#if IS_CUDA && __CUDA_ARCH__ >= 800
  u16 element;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element) : "f"(value));
  return element;
#else
  const u32 bits = bits_of_f32(value);
  return (u16)(value != value ? (bits >> 16) | 0x40 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
#endif
}

// These round to odd, as base/cast.h does, so that rounding again to 16 bits gives the nearest.
DEVICE f32 odd_from_u64(u64 value) {
  const int lost = GREATER(40 - leading_zeros_u64(value), 0);
  const u64 kept = value >> lost;
  return (f32)((kept | (kept << lost != value)) << lost);
}

DEVICE f32 odd_from_i64(i64 value) { return value < 0 ? -odd_from_u64(-(u64)value) : odd_from_u64((u64)value); }

#if USES_FLOAT64
typedef double f64;

typedef struct {
  f64 real, imag;
} c128;

DEVICE c128 make_c128(f64 real, f64 imag) {
  const c128 z = {real, imag};
  return z;
}

DEVICE f32 odd_from_f64(f64 value) {
  const f32 nearest = (f32)value;
  const u32 overshot = value > 0 ? nearest > value : nearest < value;
  return f32_of_bits((bits_of_f32(nearest) - overshot) | (u32)(nearest < value || nearest > value));
}
#endif

// Tensors. An offset counts elements, and may be negative.

#define LOAD(x, offset) x##_decode(x##_element(offset))
#define STORE(y, offset, value) (y[offset] = y##_encode(value))

// These move `count` adjacent elements, a power of two, to or from an array, in accesses of up to 16 bytes. The offset
// is a multiple of the count, in a tensor for which `is_aligned` holds.
#define LOAD_PACK(x, offset, count, values) x##_load_pack(x, offset, count, values)
#define STORE_PACK(y, offset, count, values)                                             \
  {                                                                                      \
    DEFINE_PACK(y, count);                                                               \
    pack_t pack_;                                                                        \
    UNROLLED for (int k_ = 0; k_ < (count); ++k_) pack_.at[k_] = y##_encode((values)[k_]); \
    *(GLOBAL pack_t*)(y + (offset)) = pack_;                                             \
  }

#define DEFINE_PACK(x, count)                                        \
  typedef struct ALIGNED(LESSER(16, sizeof(x##_stored) * (count))) { \
    x##_stored at[count];                                            \
  } pack_t
#define READ_PACK(x, offset, count, values)                                              \
  {                                                                                      \
    DEFINE_PACK(x, count);                                                               \
    const pack_t pack_ = *(GLOBAL const pack_t*)(x + (offset));                          \
    UNROLLED for (int k_ = 0; k_ < (count); ++k_) (values)[k_] = x##_decode(pack_.at[k_]); \
  }
#define REPEAT_NUMBER(x, offset, count, values) \
  { UNROLLED for (int k_ = 0; k_ < (count); ++k_) (values)[k_] = x##_decode(x); }

// Faults. The first stays until the host has read it. A kernel that reports faults does not also read HAS_FAULT.

typedef struct {
  i32 number, unused;
  i64 value, detail;
} fault_t;

#define HAS_FAULT (fault_record->number != 0)
#define FAULT(found, more)                                             \
  do {                                                                 \
    if (atomic_cmpxchg(&fault_record->number, 0, fault_number) == 0) { \
      fault_record->value = (i64)(found);                              \
      fault_record->detail = (i64)(more);                              \
    }                                                                  \
  } while (0)

