// The fused epilogue of the prepacked and int8 kernels, in two parts. A microkernel adds the bias and the residual and
// clamps (as for ReLU) while its sums are in registers. Any other activation is one call to `activate` on the stored
// block, while that is in the cache, so no microkernel is compiled once for each activation.

#if defined(TENSLET_CPU_PRODUCTS_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_PRODUCTS_EPILOGUE_INL_H
#undef TENSLET_CPU_PRODUCTS_EPILOGUE_INL_H
#else
#define TENSLET_CPU_PRODUCTS_EPILOGUE_INL_H
#endif

#include <cstdint>
#include <limits>

#include "backends/cpu/simd/portable-inl.h"
#include "base/fused_attributes.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using FloatVector = hn::Vec<Floats>;
inline constexpr std::int64_t float_lanes = lanes_of<Floats>;

/// The first `count` lanes, from 0 to all of them, and zeros in the rest. Nothing past them is read.
HWY_INLINE FloatVector load_first(const float* from, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  alignas(64) float lanes[float_lanes] = {};
  for (std::int64_t lane = 0; lane < float_lanes; ++lane) {
    if (lane < count) lanes[lane] = from[lane];
  }
  return hn::Load(Floats(), lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), static_cast<std::size_t>(count)), Floats(), from);
#endif
}

/// Stores the first `count` lanes. Nothing past them is read or written.
HWY_INLINE void store_first(FloatVector value, float* to, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  alignas(64) float lanes[float_lanes];
  hn::Store(value, Floats(), lanes);
  for (std::int64_t lane = 0; lane < float_lanes; ++lane) {
    if (lane < count) to[lane] = lanes[lane];
  }
#else
  hn::BlendedStore(value, hn::FirstN(Floats(), static_cast<std::size_t>(count)), Floats(), to);
#endif
}

/// The clamp that a microkernel applies in registers. It changes nothing unless the activation is `clip`.
struct Clamp {
  explicit Clamp(const Epilogue& epilogue) {
    if (epilogue.activation != Activation::clip) return;
    low = epilogue.alpha;
    high = epilogue.beta;
  }

  HWY_INLINE FloatVector operator()(FloatVector sum) const {
    return at_most(at_least(sum, hn::Set(Floats(), low)), hn::Set(Floats(), high));
  }

  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Whether anything is left to do after the clamp.
HWY_INLINE bool needs_activate(const Epilogue& epilogue) {
  return epilogue.activation > Activation::clip || epilogue.scale != 1 || epilogue.shift != 0;
}

/// The second part, in place: any activation but `clip`, and then the scale and the shift. The rows lie `stride` apart.
void activate(const Epilogue& epilogue, float* values, std::int64_t stride, std::int64_t rows, std::int64_t columns);

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
