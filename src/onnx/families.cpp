#include "onnx/families.h"

#include <algorithm>

namespace tenslet::detail::onnx {

#define TENSLET_OPERATOR_FAMILY(name) OperatorTable name##_operators();
#include "onnx/family_list.h"
#undef TENSLET_OPERATOR_FAMILY

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> operators;
#define TENSLET_OPERATOR_FAMILY(name) \
  for (const Operator& each : name##_operators()) operators.push_back(&each);
#include "onnx/family_list.h"
#undef TENSLET_OPERATOR_FAMILY
  std::ranges::sort(operators, {}, &Operator::name);
  return operators;
}

const Operator* find_operator(std::string_view name) {
  static const std::vector<const Operator*> operators = all_operators();
  const auto found = std::ranges::lower_bound(operators, name, {}, &Operator::name);
  return found != operators.end() && (*found)->name == name ? *found : nullptr;
}

}  // namespace tenslet::detail::onnx
