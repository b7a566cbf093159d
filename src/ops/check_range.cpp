#include "ops/check_range.h"

#include "core/call.h"
#include "core/value_check.h"
#include "ops/elementwise.h"
#include "tenslet/binary.h"

namespace tenslet::detail {
namespace {

void check_range_rule(ShapeContext& context) {
  check_real(context.op(), context.input().dtype);
  context.add_output(DType::boolean, {});
}

}  // namespace

constinit const OpDef check_range_op{
    .name = "check_range", .shape_rule = check_range_rule, .flags = {.checks_values = true}};

Tensor checked_range(const Tensor& x, CheckRangeAttributes range) {
  if (x.size() == 0) return x;
  const ValueCheck check;
  const Tensor passed = apply_one(check_range_op, std::move(range), list_of(x));
  return is_traced_by(Tracer::Kind::symbolic) ? where(passed, x, false) : x;
}

Tensor checked_not_negative(const Tensor& indices, std::string message) {
  if (!is_signed_integer(indices.dtype())) return indices;
  return checked_range(indices, {.error = CheckRangeAttributes::Error::index, .message = std::move(message)});
}

}  // namespace tenslet::detail
