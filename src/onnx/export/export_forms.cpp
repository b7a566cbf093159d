#include "onnx/export/export_forms.h"

#include <array>
#include <numbers>

#include "ops/binary_table.h"
#include "ops/unary_table.h"
#include "tenslet/binary.h"
#include "tenslet/unary.h"

namespace tenslet::detail::exporting {

std::span<const ExportForm> elementwise_export_forms() {
  using namespace std::numbers;
#define AS(formula)                                                                      \
  +[](const TensorList& operands) -> Tensor {                                            \
    [[maybe_unused]] const Tensor &x = operands.front(), &x1 = x, &x2 = operands.back(); \
    return formula;                                                                      \
  }
#define TENSLET_FORM(name, section, doc, typing, keep, gpu, gradient, ...) ExportForm(#name __VA_OPT__(, ) __VA_ARGS__),
  static constexpr std::array forms{TENSLET_UNARY_OPS(TENSLET_FORM) TENSLET_BINARY_OPS(TENSLET_FORM)};
#undef TENSLET_FORM
#undef AS
  return forms;
}

}  // namespace tenslet::detail::exporting
