#include <algorithm>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/dense/dense_kernels.h"
#include "backends/cpu/generate/counter.h"
#include "backends/cpu/simd/config.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "tenslet/nn/dense_attributes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/dropout.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/generate/philox-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

/// Drops from a range of row-major positions, which starts at a multiple of 8: a block of the stream serves that many.
template <class T>
void drop_range(void* output, const void* input, std::int64_t begin, std::int64_t end,
                const DropoutAttributes& attributes) {
  constexpr std::int64_t piece = 512;
  alignas(64) std::uint16_t draws[piece];
  const std::int32_t threshold = attributes.threshold();
  const auto scale = static_cast<T>(attributes.scale());
  for (; begin < end; begin += piece) {
    const std::int64_t count = std::min(piece, end - begin);
    const T* HWY_RESTRICT const from = static_cast<const T*>(input) + begin;
    T* HWY_RESTRICT const to = static_cast<T*>(output) + begin;
    for (std::int64_t byte = 0; byte < piece * std::int64_t{sizeof(T)}; byte += 64) prefetch(from, byte);
    fill_philox(draws, attributes.seed, attributes.draw, begin / 8, divide_up(count, 8));
    for (std::int64_t index = 0; index < count; ++index) {
      const T kept = from[index] * scale;
      to[index] = draws[index] >= threshold ? kept : T{0};
    }
  }
}

constexpr std::array droppers{drop_range<float>, drop_range<double>};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

void dropout_kernel(const KernelCall& call) {
  static constexpr auto droppers = TENSLET_PER_TARGET(droppers);
  constexpr std::int64_t grain = 8192;
  const auto attributes = with_counter<DropoutAttributes>(call, 1);
  const DType lane = computed_dtype(call.dtype());
  const RowMajor input(call.input(), lane, call.context());
  const RowMajor output(call.output(), lane, call.context(), false);
  const std::int64_t size = input.raw().size();
  call.context().parallel_for(divide_up(size, grain), 1, [&](std::int64_t begin, std::int64_t end) {
    droppers[target_index()][lane == DType::float64 ? 1 : 0](output.raw().data, input.raw().data, begin * grain,
                                                             std::min(end * grain, size), attributes);
  });
  output.store(call.context());
}

}  // namespace

void list_simd_dropout(KernelList& list) { add_kernels(list, "dropout", floating_dtypes, dropout_kernel); }

}  // namespace tenslet::detail
#endif
