#include "backends/gpu/ops/formula.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "backends/gpu/ops/map.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/immortal.h"
#include "ops/binary_table.h"
#include "ops/unary_table.h"

namespace tenslet::detail::gpu {

struct ElementwiseOp {
  std::string_view name;
  /// In x for one operand, and otherwise in x1, x2 and x3; and in `parameter`.
  std::string_view expression;
  /// By kernel dtype: the formula of an eager call.
  mutable std::array<std::atomic<const Code*>, dtype_count> formulas = {};
};

namespace {

#define TENSLET_EXPRESSION(name, section, doc, typing, keep, gpu, ...) {#name, gpu},

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the tables give the count.
constinit const ElementwiseOp real_ops[]{
    TENSLET_UNARY_OPS(TENSLET_EXPRESSION)   //
    TENSLET_BINARY_OPS(TENSLET_EXPRESSION)  //
    {"leaky_relu", "x > 0 ? x : x * parameter"},
    {"elu", "x > 0 ? x : parameter * expm1(x)"},
    {"gelu", "F(gated)(x, F(normal_cdf)(x))"},
    {"gelu_tanh", "F(gelu_tanh)(x)"},
    {"clip", "MINIMUM(MAXIMUM(x1, x2), x3)"},
    {"where", "x1 ? x2 : x3"},
    {"relu_backward", "x2 <= 0 ? 0 : x1"},
    {"sigmoid_backward", "x1 * x2 * (1 - x2)"},
    {"tanh_backward", "x1 * (1 - x2 * x2)"},
    {"gelu_backward", "x1 * (F(normal_cdf)(x2) + F(gated)(x2, F(normal_density)(x2)))"},
    {"log_softmax_backward", "x1 == 0 ? 0 : x1 * exp(x2)"},
    {"moving_mean", "x1 * (1 - x3) + x2 * x3"},
    {"moving_variance", "x1 * (1 - x3) + x2 * (x3 * parameter) * x2"},
};

#undef TENSLET_EXPRESSION

// The others need the C library's care for infinities and branch cuts, and so run on the CPU.
// NOLINTNEXTLINE(modernize-avoid-c-arrays)
constinit const ElementwiseOp complex_ops[]{
    {"add", "T_COMPLEX(x1.real + x2.real, x1.imag + x2.imag)"},
    {"subtract", "T_COMPLEX(x1.real - x2.real, x1.imag - x2.imag)"},
    {"multiply", "F(multiply)(x1, x2)"},
    {"divide", "F(divide)(x1, x2)"},
    {"equal", "x1.real == x2.real && x1.imag == x2.imag"},
    {"not_equal", "x1.real != x2.real || x1.imag != x2.imag"},
    {"negative", "T_COMPLEX(-x.real, -x.imag)"},
    {"conj", "T_COMPLEX(x.real, -x.imag)"},
    {"square", "F(multiply)(x, x)"},
    {"reciprocal", "F(divide)(T_COMPLEX(1, 0), x)"},
    {"round", "T_COMPLEX(rint(x.real), rint(x.imag))"},
    {"isnan", "x.real != x.real || x.imag != x.imag"},
    {"isinf", "fabs(x.real) == INFINITY || fabs(x.imag) == INFINITY"},
    {"isfinite", "fabs(x.real) < INFINITY && fabs(x.imag) < INFINITY"},
    {"where", "x1 ? x2 : x3"},
};

/// The dtype whose values an op's operand has. 16-bit floats are computed in float32, and so is a number beside them.
DType operand_dtype(std::string_view op, std::size_t operand, DType kernel_dtype) {
  return op == "where" && operand == 0 ? DType::boolean : computed_dtype(kernel_dtype);
}

/// Defines T, W and F for the code in between.
std::string for_dtype(DType dtype, const std::string& code) {
  return text("{}#define W T_WRAPPING\n#define F(name) name##_{}\n{}#undef F\n#undef W\n{}", type_macros("T", dtype),
              dtype, code, without_type_macros("T"));
}

std::string step_function(std::size_t position, const ChainStep& step, const ElementwiseOp& op) {
  std::string parameters = has_parameter(op) ? ", T parameter" : "";
  for (std::size_t operand = 0; operand < step.operands.size(); ++operand) {
    parameters += text(", {} x{}", value_type(operand_dtype(step.op, operand, step.kernel_dtype)),
                       step.operands.size() == 1 ? "" : std::to_string(operand + 1));
  }
  return text("DEVICE {} apply{}({}) {{ return ({}){}; }}\n", value_type(step.dtype), position, parameters.substr(2),
              op.expression, step.dtype == DType::boolean ? " != 0" : "");
}

std::string rounded(DType dtype, const std::string& value) {
  return is_half_dtype(dtype) ? decoded(dtype, encoded(dtype, value)) : value;
}

/// An operand of a step. Promotion rounds an integer to the 16-bit float beside it, but not a float32.
std::string promoted(const ChainStep& step, std::size_t operand, DType dtype) {
  const std::string value = text("value{}", step.operands[operand]);
  const DType wanted = operand_dtype(step.op, operand, step.kernel_dtype);
  if (is_integer(dtype) && is_floating(wanted))
    return rounded(step.kernel_dtype, converted(dtype, step.kernel_dtype, value));
  return converted(dtype, wanted, value);
}

std::string each_input(std::size_t count) {
  std::string source = "#define EACH_INPUT(M)";
  for (std::size_t input = 0; input < count; ++input) source += text(" M(x{0}, {0})", input);
  return source + '\n';
}

}  // namespace

const ElementwiseOp* find_elementwise_op(std::string_view op, DType dtype) {
  const auto ops = is_complex(dtype) ? std::span<const ElementwiseOp>(complex_ops) : real_ops;
  const auto found = std::ranges::find(ops, op, &ElementwiseOp::name);
  return found == ops.end() ? nullptr : &*found;
}

bool has_parameter(const ElementwiseOp& op) { return op.expression.find("parameter") != std::string_view::npos; }

const Code& chain_formula(std::span<const ChainStep> steps, std::span<const DType> inputs) {
  std::vector<DType> dtypes(inputs.begin(), inputs.end());
  std::string operands;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    operands += text(", {} value{}", value_type(inputs[input]), input);

  // By kernel dtype, since the helpers are made for each.
  std::array<std::string, dtype_count> functions;
  std::string body;
  std::size_t parameter_count = 0;
  for (const ChainStep& step : steps) {
    std::string value;
    if (step.op == "copy") {
      value = converted(dtypes[step.operands[0]], step.dtype, text("value{}", step.operands[0]));
    } else {
      const ElementwiseOp& op = *find_elementwise_op(step.op, step.kernel_dtype);
      functions[index_of(step.kernel_dtype)] += step_function(dtypes.size(), step, op);
      std::string arguments = has_parameter(op) ? text(", parameter{}", parameter_count++) : "";
      for (std::size_t operand = 0; operand < step.operands.size(); ++operand)
        arguments += ", " + promoted(step, operand, dtypes[step.operands[operand]]);
      value = text("apply{}({})", dtypes.size(), arguments.substr(2));
    }
    // The store rounds the last.
    body += text("  const {} value{} = {};\n", value_type(step.dtype), dtypes.size(),
                 &step == &steps.back() ? value : rounded(step.dtype, value));
    dtypes.push_back(step.dtype);
  }

  Code code{each_input(inputs.size())};
  for (const DType dtype : all_dtypes) {
    const std::string& own = functions[index_of(dtype)];
    if (!own.empty()) code.text += for_dtype(dtype, source_text(is_complex(dtype) ? "complex.cl" : "scalar.cl") + own);
    const bool is_used = !own.empty() || std::ranges::count(dtypes, dtype) > 0;
    code.uses_float64 |= is_used && real_dtype(dtype) == DType::float64;
  }
  code.text +=
      text("DEVICE y_value evaluate(PARAMETERS{}) {{\n{}  return value{};\n}}\n", operands, body, dtypes.size() - 1);
  return intern(std::move(code));
}

const Code& identity_formula() {
  return immortal(
      [] { return Code{each_input(1) + "DEVICE y_value evaluate(PARAMETERS, x0_value x) { return x; }\n"}; });
}

const Code& formula_of(const ElementwiseOp& op, DType kernel_dtype, DType result, std::size_t input_count) {
  std::atomic<const Code*>& formula = op.formulas[index_of(kernel_dtype)];
  if (formula.load(std::memory_order_acquire) == nullptr) {
    ChainStep step{.op = std::string(op.name), .kernel_dtype = kernel_dtype, .dtype = result};
    SmallVector<DType, 3> dtypes;
    for (std::size_t input = 0; input < input_count; ++input) {
      step.operands.push_back(input);
      dtypes.push_back(operand_dtype(op.name, input, kernel_dtype));
    }
    formula = &chain_formula({&step, 1}, dtypes);
  }
  return *formula;
}

void run_elementwise_op(const KernelCall& call) {
  const auto& op = *static_cast<const ElementwiseOp*>(call.kernel_data());
  const DType result = call.output().dtype;
  SmallVector<MapInput, 3> inputs;
  for (std::size_t index = 0; index < call.input_count(); ++index)
    inputs.push_back({&DeviceOperand::of(call.input(index)), operand_dtype(op.name, index, call.dtype())});

  SmallVector<MapParameter, 1> parameters;
  if (has_parameter(op)) parameters.push_back({call.attributes<ParameterAttributes>().value, call.dtype()});
  map(formula_of(op, call.dtype(), result, inputs.size()), inputs, parameters, DeviceOperand::of(call.output()),
      result);
}

}  // namespace tenslet::detail::gpu
