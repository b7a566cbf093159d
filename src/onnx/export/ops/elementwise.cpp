#include <cmath>
#include <numbers>

#include "onnx/export/export_forms.h"
#include "onnx/export/translation.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::exporting {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

Term is_negative(Builder& out, const Term& x) { return out.with_number("Less", x, 0); }

Term truncated(Builder& out, const Term& x) {
  return out.emit("Where", {is_negative(out, x), out.emit("Ceil", {x}), out.emit("Floor", {x})});
}

/// Kahan's correction for the rounding of `1 + x`.
Term log1p_of(Builder& out, const Term& x) {
  const Term sum = out.with_number("Add", x, 1);
  const Term rounded = out.with_number("Sub", sum, 1);
  const Term ratio =
      out.emit("Where", {out.emit("Equal", {rounded, x}), out.number(1, x.dtype), out.emit("Div", {x, rounded})});
  return out.emit("Where", {out.with_number("Equal", sum, 1), x, out.emit("Mul", {out.emit("Log", {sum}), ratio})});
}

/// `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels.
Term expm1_of(Builder& out, const Term& x) {
  return out.emit(
      "Mul", {out.emit("Tanh", {out.with_number("Mul", x, 0.5)}), out.with_number("Add", out.emit("Exp", {x}), 1)});
}

/// `x * (1 + gate) / 2`, in the order in which runtimes recognise a GELU.
Term gated(Builder& out, const Term& x, const Term& gate) {
  return out.with_number("Mul", out.emit("Mul", {x, out.with_number("Add", gate, 1)}), 0.5);
}

Term gelu_tanh_of(Builder& out, const Term& x) {
  const Term cubic = out.with_number("Mul", out.emit("Mul", {x, out.emit("Mul", {x, x})}), 0.044715);
  const Term inner = out.with_number("Mul", out.emit("Add", {x, cubic}), std::sqrt(2 / std::numbers::pi));
  return gated(out, x, out.emit("Tanh", {inner}));
}

Term fmod_of(Builder& out, const Term& x, const Term& y) {
  if (is_floating(x.dtype)) return out.emit("Mod", {x, y}, {{"fmod", std::int64_t{1}}});
  return out.emit("Sub", {x, out.emit("Mul", {out.emit("Div", {x, y}), y})});
}

Term remainder_of(Builder& out, const Term& x, const Term& y) {
  if (!is_floating(x.dtype)) return out.emit("Mod", {x, y});
  const Term rest = fmod_of(out, x, y);
  const Term signs = out.emit("Mul", {out.emit("Sign", {rest}), out.emit("Sign", {y})});
  return out.emit("Where", {is_negative(out, signs), out.emit("Add", {rest, y}), rest});
}

/// A quotient of floats that was rounded up to an integer leaves more than half of the divisor over.
Term floor_quotient(Builder& out, const Term& x, const Term& y) {
  if (!is_floating(x.dtype)) return out.emit("Div", {out.emit("Sub", {x, remainder_of(out, x, y)}), y});
  if (x.dtype == DType::float16) return floor_quotient(out, out.cast(x, DType::float32), out.cast(y, DType::float32));
  const Term quotient = out.emit("Div", {x, y});
  const Term floor = out.emit("Floor", {quotient});
  const Term twice_over = out.with_number("Mul", out.emit("Abs", {remainder_of(out, x, y)}), 2);
  const double last_counted = x.dtype == DType::float64 ? 0x1p53 : 0x1p24;
  const Term is_counted = out.with_number("LessOrEqual", out.emit("Abs", {floor}), last_counted);
  const Term is_whole = out.emit("And", {out.emit("Equal", {floor, quotient}), is_counted});
  const Term overshot = out.emit("And", {is_whole, out.emit("Greater", {twice_over, out.emit("Abs", {y})})});
  return out.emit("Sub", {floor, out.cast(overshot, x.dtype)});
}

Term trunc_quotient(Builder& out, const Term& x, const Term& y) {
  const Term quotient = out.emit("Div", {x, y});
  return is_floating(x.dtype) ? truncated(out, quotient) : quotient;
}

Term logaddexp_of(Builder& out, const Term& x, const Term& y) {
  const Term gap = out.emit("Where", {out.emit("Equal", {x, y}), out.number(0, x.dtype), out.emit("Sub", {x, y})});
  return out.emit("Add", {out.emit("Max", {x, y}), out.emit("Softplus", {out.emit("Neg", {out.emit("Abs", {gap})})})});
}

/// A plain number beside 16-bit floats is a float32, in which the op then computes.
Terms two_operands(Builder& out, const Site& site) {
  if (site.input(0).dtype != DType::float32 && site.input(1).dtype != DType::float32)
    return {site.operand(0), site.operand(1)};
  const DType dtype = promote_types(site.dtype(), DType::float32);
  return {out.cast(site.input(0), dtype), out.cast(site.input(1), dtype)};
}

Term truth(Builder& out, const Site& site, std::size_t index) { return out.cast(site.input(index), DType::boolean); }

/// Some operators take no float16, and none of these an integer.
Term classified(Builder& out, const Site& site, std::string_view op) {
  return out.emit(op, {out.cast(site.input(), site.dtype() == DType::float64 ? DType::float64 : DType::float32)});
}

Term clip(Builder& out, const Site& site) {
  if (site.rank(1) == 0 && site.rank(2) == 0)
    return out.emit("Clip", {site.operand(0), site.operand(1), site.operand(2)});
  return out.emit("Min", {out.emit("Max", {site.operand(0), site.operand(1)}), site.operand(2)});
}

/// The ops that are one ONNX operator, by their rows in the tables.
void add_operators(Translators& translators) {
  for (const ExportForm& form : elementwise_export_forms()) {
    if (form.onnx_operator.empty()) continue;
    translators[form.op] = [op = form.onnx_operator](Builder& out, const Site& site) {
      if ((op == "Neg" || op == "Pow") && site.dtype() == DType::uint64) site.refuse("of uint64");
      return out.emit(op, site.input_count() == 1 ? Terms{site.operand()} : two_operands(out, site));
    };
  }
}

void add_unary(Translators& translators) {
  for (const Pair& pair : {Pair{"floor", "Floor"}, {"ceil", "Ceil"}, {"round", "Round"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return is_floating(site.dtype()) ? out.emit(op, {site.operand()}) : site.input();
    };
  }
  for (const Pair& pair : {Pair{"leaky_relu", "LeakyRelu"}, {"elu", "Elu"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return out.emit(op, {site.operand()},
                      {{"alpha", static_cast<float>(site.attributes<ParameterAttributes>().value)}});
    };
  }

  const auto add = [&](std::string_view name, Term (*formula)(Builder&, const Term&)) {
    translators[name] = [formula](Builder& out, const Site& site) { return formula(out, site.operand()); };
  };
  add("relu", [](Builder& out, const Term& x) {
    return is_floating(x.dtype) ? out.emit("Relu", {x}) : out.with_number("Max", x, 0);
  });
  add("trunc", [](Builder& out, const Term& x) { return is_floating(x.dtype) ? truncated(out, x) : x; });
  add("gelu", [](Builder& out, const Term& x) {
    return gated(out, x, out.emit("Erf", {out.with_number("Div", x, std::numbers::sqrt2)}));
  });
  add("gelu_tanh", gelu_tanh_of);
  add("expm1", expm1_of);
  add("log1p", log1p_of);
}

void add_binary(Translators& translators) {
  const auto add = [&](std::string_view name, Term (*formula)(Builder&, const Term&, const Term&)) {
    translators[name] = [formula](Builder& out, const Site& site) {
      const Terms operands = two_operands(out, site);
      return formula(out, operands[0], operands[1]);
    };
  };
  add("fmod", fmod_of);
  add("remainder", remainder_of);
  add("floor_divide", floor_quotient);
  add("trunc_divide", trunc_quotient);
  add("logaddexp", logaddexp_of);
}

void add_logic(Translators& translators) {
  for (const Pair& pair : {Pair{"logical_and", "And"}, {"logical_or", "Or"}, {"logical_xor", "Xor"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return out.emit(op, {truth(out, site, 0), truth(out, site, 1)});
    };
  }
  for (const Pair& pair :
       {Pair{"bitwise_and", "And"}, {"bitwise_or", "Or"}, {"bitwise_xor", "Xor"}, {"bitwise_invert", "Not"}}) {
    translators[pair.first] = [op = std::string(pair.second)](Builder& out, const Site& site) {
      Terms inputs;
      while (inputs.size() < site.input_count()) inputs.push_back(out.cast(site.input(inputs.size()), site.dtype()));
      return out.emit(site.dtype() == DType::boolean ? op : "Bitwise" + op, inputs);
    };
  }
  translators["logical_not"] = [](Builder& out, const Site& site) { return out.emit("Not", {truth(out, site, 0)}); };
  translators["isnan"] = [](Builder& out, const Site& site) { return classified(out, site, "IsNaN"); };
  translators["isinf"] = [](Builder& out, const Site& site) { return classified(out, site, "IsInf"); };
  translators["isfinite"] = [](Builder& out, const Site& site) {
    return out.emit("Not", {out.emit("Or", {classified(out, site, "IsNaN"), classified(out, site, "IsInf")})});
  };
}

}  // namespace

void add_elementwise_translators(Translators& translators) {
  add_operators(translators);
  add_unary(translators);
  add_binary(translators);
  add_logic(translators);
  translators["copy"] = [](Builder& /*out*/, const Site& site) { return site.input(); };
  translators["clip"] = clip;
  translators["where"] = [](Builder& out, const Site& site) {
    return out.emit("Where", {site.input(0), site.operand(1), site.operand(2)});
  };
}

}  // namespace tenslet::detail::exporting
