#include "backends/cpu/recurrent/cells.h"

#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent/cells.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/simd/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {
namespace {

using Floats = hn::CappedTag<float, cell_overrun>;

void lstm_step(const float* sums, std::int64_t hidden, float* state, float* cell) {
  const Floats d;
  for (std::int64_t unit = 0; unit < hidden; unit += lanes_of<Floats>) {
    const auto admitted =
        hn::Mul(sigmoid(d, hn::LoadU(d, sums + unit)), tanh(d, hn::LoadU(d, sums + 3 * hidden + unit)));
    const auto next =
        hn::MulAdd(sigmoid(d, hn::LoadU(d, sums + 2 * hidden + unit)), hn::LoadU(d, cell + unit), admitted);
    hn::StoreU(next, d, cell + unit);
    hn::StoreU(hn::Mul(sigmoid(d, hn::LoadU(d, sums + hidden + unit)), tanh(d, next)), d, state + unit);
  }
}

void gru_step(const float* sums, std::int64_t hidden, float* state, float* /*cell*/) {
  const Floats d;
  for (std::int64_t unit = 0; unit < hidden; unit += lanes_of<Floats>) {
    const auto reset = sigmoid(d, hn::LoadU(d, sums + hidden + unit));
    const auto candidate =
        tanh(d, hn::MulAdd(reset, hn::LoadU(d, sums + 2 * hidden + unit), hn::LoadU(d, sums + 3 * hidden + unit)));
    const auto change = hn::Sub(hn::LoadU(d, state + unit), candidate);
    hn::StoreU(hn::MulAdd(change, sigmoid(d, hn::LoadU(d, sums + unit)), candidate), d, state + unit);
  }
}

}  // namespace
}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenslet::detail {

CellStep find_cell_step(bool is_lstm) {
  static constexpr auto lstm = TENSLET_PER_TARGET(lstm_step);
  static constexpr auto gru = TENSLET_PER_TARGET(gru_step);
  return (is_lstm ? lstm : gru)[target_index()];
}

}  // namespace tenslet::detail
#endif
