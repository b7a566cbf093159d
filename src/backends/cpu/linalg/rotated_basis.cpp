#include "backends/cpu/linalg/rotated_basis.h"

#include <array>

#include "backends/cpu/simd/config.h"
#include "base/integer_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/rotated_basis.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Tag>
void rotate_by_vectors(Tag tag, double* strip, std::int64_t height, std::span<const Rotation> rotations) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  for (const Rotation& rotation : rotations) {
    double* const first = strip + rotation.first * height;
    double* const second = strip + rotation.second * height;
    const auto cosine = hn::Set(tag, rotation.cosine);
    const auto sine = hn::Set(tag, rotation.sine);
    for (std::int64_t row = 0; row < height; row += lanes) {
      const auto x = hn::LoadU(tag, first + row);
      const auto y = hn::LoadU(tag, second + row);
      hn::StoreU(hn::MulAdd(cosine, x, hn::Mul(sine, y)), tag, first + row);
      hn::StoreU(hn::NegMulAdd(sine, x, hn::Mul(cosine, y)), tag, second + row);
    }
  }
}

}  // namespace

void rotate_strip(double* strip, std::int64_t height, std::span<const Rotation> rotations) {
  const hn::ScalableTag<double> widest;
  if (height % static_cast<std::int64_t>(hn::Lanes(widest)) == 0)
    return rotate_by_vectors(widest, strip, height, rotations);
  rotate_by_vectors(hn::CappedTag<double, strip_unit>(), strip, height, rotations);
}

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {
namespace {

/// Enough rows to hide the latency of the previous rotation, in a strip that fits a level-2 cache.
constexpr std::int64_t tallest_strip = 64;
/// Rotated pairs of elements: the least that is worth handing to another thread.
constexpr std::int64_t grain_work = 65536;

}  // namespace

void rotate_strip(double* strip, std::int64_t height, std::span<const Rotation> rotations) {
  static constexpr auto kernels = TENSLET_PER_TARGET(rotate_strip);
  kernels[target_index()](strip, height, rotations);
}

RotatedBasis::RotatedBasis(std::int64_t size, const KernelContext& context)
    : context_(context),
      size_(size),
      height_(size <= strip_unit ? strip_unit : round_up(balanced_part(size, tallest_strip), 2 * strip_unit)),
      strips_(height_ * size, divide_up(size, height_)) {}

void RotatedBasis::reset() {
  waiting_.clear();
  strips_.fill(0);
  for (std::int64_t index = 0; index < size_; ++index) strips_(index * height_ + index % height_, index / height_) = 1;
}

void RotatedBasis::catch_up() {
  if (waiting_.empty()) return;
  const std::int64_t grain = divide_up(grain_work, height_ * std::ssize(waiting_));
  context_.parallel_for(strips_.columns, grain, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; ++begin) rotate_strip(&strips_(0, begin), height_, waiting_);
  });
  waiting_.clear();
}

}  // namespace tenslet::detail
#endif
