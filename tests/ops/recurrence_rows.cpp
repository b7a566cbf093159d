#include "ops/fused/recurrence.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

/// Any shape, filled with a tensor's elements over and over.
Tensor cycled(X x, const Shape& shape) {
  const Tensor flat =
      x.dtype() == DType::float32 || !is_floating(x.dtype()) ? x.flatten() : x.flatten().astype(DType::float32);
  return take(flat, arange(TensorSpec{.shape = shape}.size()) % flat.size(), 0).reshape(shape).contiguous();
}

OpRow row(const char* name, detail::RecurrenceAttributes attributes, std::int64_t directions) {
  const auto call = [=](In in) {
    constexpr std::int64_t steps = 4;
    const std::int64_t batch = 1 + in[0].size() % 8;
    const std::int64_t hidden = 1 + in[0].size() % 37;
    const std::int64_t width = attributes.gate_count() * hidden;
    const Shape states{directions, batch, hidden};
    return apply(detail::recurrence_op, attributes,
                 {cycled(in[0], {steps, batch, directions, width}), cycled(in[1], {directions, hidden, width}) / hidden,
                  (steps - arange(batch) % (steps + 1)).astype(DType::int32), cycled(in[2], states),
                  cycled(in[1], attributes.is_lstm ? states : Shape{directions, hidden})});
  };
  OpRow result = real_only({name, 3, call, floating, {unit.low, unit.high}, 32, 0, true});
  result.differentiable = false;
  return result;
}

}  // namespace

std::vector<OpRow> recurrence_rows() {
  detail::register_recurrence();
  return {row("recurrence lstm", {}, 2), row("recurrence gru", {.is_lstm = false, .is_reversed = true}, 1)};
}

}  // namespace tenslet::testing
