#include "onnx/export/translation.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "base/fail.h"

namespace tenslet::detail::exporting {
namespace {

/// Names a form of an op that has no translation.
struct UnexportableOp : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Translators all_translators() {
  Translators translators;
  for (const auto add :
       {add_elementwise_translators, add_view_translators, add_indexing_translators, add_reduction_translators,
        add_product_translators, add_normalization_translators, add_resampling_translators}) {
    add(translators);
  }
  return translators;
}

/// The steps that the outputs depend on, short of the values that are written as constants.
std::vector<const TracedOp*> needed_steps(const Trace& trace) {
  std::vector<bool> needed(trace.values.size());
  const auto need = [&](ValueId id) { needed[id] = !trace.values[id].contents.defined(); };
  std::ranges::for_each(trace.outputs, need);
  std::vector<const TracedOp*> steps;
  for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step) {
    if (std::ranges::none_of(step->outputs, [&](ValueId id) -> bool { return needed[id]; })) continue;
    std::ranges::for_each(step->inputs, need);
    steps.push_back(&*step);
  }
  std::ranges::reverse(steps);
  return steps;
}

onnx::Declaration declaration_of(const std::string& name, const TracedValue& value) {
  std::vector<Dimension> shape;
  for (const std::int64_t extent : value.shape) shape.push_back({extent});
  return {name, value.dtype, std::move(shape)};
}

class TraceTranslation {
 public:
  TraceTranslation(const Trace& trace, Builder& builder)
      : trace_(trace), builder_(builder), terms_(trace.values.size()) {}

  void add_input(const std::string& name, ValueId id) {
    terms_[id] = {name, trace_.values[id].dtype};
    builder_.graph().inputs.push_back(declaration_of(name, trace_.values[id]));
  }

  void add_step(const TracedOp& step) {
    try {
      const Terms results = results_of(step);
      for (std::size_t index = 0; index < results.size(); ++index)
        terms_[step.outputs[index]] = builder_.cast(results[index], trace_.values[step.outputs[index]].dtype);
    } catch (const UnexportableOp& refusal) {
      refused_.insert(refusal.what());
      for (const ValueId id : step.outputs) terms_[id] = {"refused", trace_.values[id].dtype};
    }
  }

  void add_output(const std::string& name, ValueId id) {
    builder_.emit_as({name}, "Identity", {term_of(id)});
    builder_.graph().outputs.push_back(declaration_of(name, trace_.values[id]));
  }

  void check_complete() const {
    std::string list;
    for (const std::string& op : refused_) list += (list.empty() ? "" : ", ") + op;
    if (!list.empty()) fail<ArgumentError>("export: the function runs ops that cannot be written as ONNX: {}", list);
  }

 private:
  const Term& term_of(ValueId id) {
    Term& term = terms_[id];
    if (!term.name.empty()) return term;
    const TracedValue& value = trace_.values[id];
    if (!value.name.empty()) return term = builder_.named_constant(value.name, value.contents);
    return term = builder_.constant(value.contents, value.origin == Origin::parameter ? "parameter" : "constant");
  }

  Terms results_of(const TracedOp& step) {
    const auto found = translators_.find(step.op);
    if (found == translators_.end()) throw UnexportableOp(std::string(step.op));
    Terms inputs;
    for (const ValueId id : step.inputs) inputs.push_back(term_of(id));
    const bool takes_complex = std::ranges::any_of(inputs, is_complex, &Term::dtype);
    const Site site(trace_, step, std::move(inputs), builder_);
    if (takes_complex || is_complex(site.output().dtype)) site.refuse("of complex numbers");
    return found->second(builder_, site).terms;
  }

  const Trace& trace_;
  Builder& builder_;
  Terms terms_;
  Translators translators_ = all_translators();
  std::set<std::string> refused_;
};

}  // namespace

DType working_dtype(DType dtype) {
  if (dtype == DType::bfloat16) return DType::float32;
  if (dtype == DType::uint32) return DType::int64;
  return !is_inexact(dtype) && itemsize(dtype) < 4 ? DType::int32 : dtype;
}

Term Site::operand(std::size_t index) const {
  // Promotion may round, so an input goes through the op's own dtype.
  return builder_.cast(builder_.cast(input(index), dtype()), working_dtype(dtype()));
}

void Site::refuse(std::string_view form) const { throw UnexportableOp(text("{} {}", step_.op, form)); }

void translate(const Trace& trace, const std::vector<std::string>& input_names,
               const std::vector<std::string>& output_names, Builder& builder) {
  TraceTranslation translation(trace, builder);
  for (std::size_t index = 0; index < trace.inputs.size(); ++index)
    translation.add_input(input_names[index], trace.inputs[index]);
  for (const TracedOp* step : needed_steps(trace)) translation.add_step(*step);
  translation.check_complete();
  for (std::size_t index = 0; index < trace.outputs.size(); ++index)
    translation.add_output(output_names[index], trace.outputs[index]);
}

}  // namespace tenslet::detail::exporting
