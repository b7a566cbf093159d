#pragma once

#include <span>
#include <string_view>

#include "tenslet/tensor.h"

namespace tenslet::detail::exporting {

/// How an elementwise op is exported, from its row in ops/unary_table.h or binary_table.h. At most one form is set.
struct ExportForm {
  using Formula = Tensor (*)(const TensorList& operands);

  constexpr ExportForm(std::string_view name, const char* onnx) : op(name), onnx_operator(onnx) {}
  constexpr ExportForm(std::string_view name, Formula in_other_ops) : op(name), formula(in_other_ops) {}
  constexpr explicit ExportForm(std::string_view name) : op(name) {}

  std::string_view op;
  std::string_view onnx_operator;
  /// The tracer runs this in the op's place.
  Formula formula = nullptr;
};

std::span<const ExportForm> elementwise_export_forms();

}  // namespace tenslet::detail::exporting
