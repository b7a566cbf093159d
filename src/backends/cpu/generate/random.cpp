// The kernels of uniform, normal and integers. Each fills chunks of its output in parallel: a vectorised Philox makes
// the chunk's random words, which are then mapped to the distribution. philox.h defines the stream.

#include <algorithm>
#include <numbers>

#include "backends/cpu/generate/chunks.h"
#include "backends/cpu/generate/counter.h"
#include "backends/cpu/generate/philox.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/generate/random.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/generate/philox-inl.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

/// Writes at least `count` words of the stream, from word `first` on, which starts a block.
HWY_NOINLINE void fill_words(std::uint32_t* HWY_RESTRICT words, const RandomAttributes& attributes, std::int64_t first,
                             std::int64_t count) {
  fill_philox(words, attributes.seed, attributes.draw, first / 4, divide_up(count, 4));
}

template <class T>
void fill_units(T* values, const RandomAttributes& attributes, std::int64_t first, std::int64_t count) {
  alignas(64) std::uint32_t words[chunk_elements * words_in<T>];
  fill_words(words, attributes, first * words_in<T>, count * words_in<T>);
  for (std::int64_t index = 0; index < count; ++index) values[index] = unit_interval<T>(words + index * words_in<T>);
}

template <class T>
void uniform(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  generate_chunks<T>(call, [&attributes, range = UniformRange(attributes)](T* HWY_RESTRICT values, std::int64_t first,
                                                                           std::int64_t count) HWY_ATTR {
    fill_units(values, attributes, first, count);
    for (std::int64_t index = 0; index < count; ++index) values[index] = range(values[index]);
  });
}

/// The Box-Muller transform: each pair of uniform values gives a radius and an angle.
template <class T>
void normal(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  generate_chunks<T>(call, [&attributes, mean = attributes.first.as<T>(), deviation = attributes.second.as<T>()](
                               T* values, std::int64_t first, std::int64_t count) HWY_ATTR {
    const hn::ScalableTag<T> d;
    constexpr std::int64_t step = 2 * lanes_of<decltype(d)>;
    fill_units(values, attributes, first, round_up(count, step));
    for (std::int64_t index = 0; index < count; index += step) {
      hn::Vec<decltype(d)> size;
      hn::Vec<decltype(d)> turn;
      hn::LoadInterleaved2(d, values + index, size, turn);
      const auto radius =
          hn::Mul(hn::Set(d, deviation), hn::Sqrt(hn::Mul(hn::Set(d, -2), hn::Log(d, hn::Sub(hn::Set(d, 1), size)))));
      const auto angle = hn::Mul(turn, hn::Set(d, 2 * std::numbers::pi_v<T>));
      hn::StoreInterleaved2(hn::MulAdd(radius, hn::Cos(d, angle), hn::Set(d, mean)),
                            hn::MulAdd(radius, hn::Sin(d, angle), hn::Set(d, mean)), d, values + index);
    }
  });
}

}  // namespace

void uniform_kernel(const KernelCall& call) {
  return call.dtype() == DType::float64 ? uniform<double>(call) : uniform<float>(call);
}

void normal_kernel(const KernelCall& call) {
  return call.dtype() == DType::float64 ? normal<double>(call) : normal<float>(call);
}

void integers_kernel(const KernelCall& call) {
  const auto attributes = with_counter<RandomAttributes>(call, 0);
  const auto least = attributes.first.as<std::uint64_t>();
  const std::uint64_t reach = attributes.second.as<std::uint64_t>() - least;
  generate_chunks<std::uint64_t>(call, [&](std::uint64_t* values, std::int64_t first, std::int64_t count) HWY_ATTR {
    alignas(64) std::uint32_t words[chunk_elements * 4];
    fill_words(words, attributes, first * 4, count * 4);
    for (std::int64_t index = 0; index < count; ++index) values[index] = least + bounded(words + 4 * index, reach);
  });
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

template <KernelFunction... kernels>
void dispatch(const KernelCall& call) {
  PerTarget<KernelFunction>{kernels...}[target_index()](call);
}

}  // namespace

void list_simd_random(KernelList& list) {
  add_kernels(list, "uniform", floating_dtypes, dispatch<TENSLET_EACH_TARGET(uniform_kernel)>);
  add_kernels(list, "normal", floating_dtypes, dispatch<TENSLET_EACH_TARGET(normal_kernel)>);
  add_kernels(list, "integers", integer_dtypes, dispatch<TENSLET_EACH_TARGET(integers_kernel)>);
}

}  // namespace tenslet::detail
#endif
