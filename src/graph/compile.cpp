#include "tenslet/compile.h"

#include "base/fail.h"
#include "graph/plan_cache.h"

namespace tenslet::detail {

CompiledState::CompiledState(const CompileOptions& options)
    : plans_(std::make_shared<graph::PlanCache>(options.max_plans)), is_strict_(options.strict) {}

void CompiledState::run(Body body, const TensorList& inputs, TensorList& outputs, std::vector<std::string>* ops) const {
  graph::Results results{std::move(outputs)};
  std::vector<graph::StepTime> times;
  const bool has_run =
      plans_->run([&](const TensorList& traced) { return graph::Results{body(traced)}; }, inputs, results,
                  {.times = ops != nullptr ? &times : nullptr, .strict = is_strict_ || ops != nullptr});
  outputs = std::move(results.tensors);
  for (const graph::StepTime& step : times) ops->emplace_back(step.op);
  if (has_run) return;
  if (outputs.empty()) {
    outputs = body(inputs);
  } else {
    graph::write_results(outputs, body(inputs));
  }
}

std::size_t CompiledState::plan_count() const { return plans_->size(); }

}  // namespace tenslet::detail
