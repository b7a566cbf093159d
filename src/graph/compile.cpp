#include "tenslet/compile.h"

#include "base/fail.h"
#include "graph/plan_cache.h"

namespace tenslet::detail {

CompiledState::CompiledState(const CompileOptions& options)
    : plans_(std::make_shared<graph::PlanCache>(options.max_plans)), is_strict_(options.strict) {}

TensorList CompiledState::run(Body body, std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                              std::vector<std::string>* ops) const {
  graph::Results results;
  std::vector<graph::StepTime> times;
  const graph::RunOptions options{
      .times = ops != nullptr ? &times : nullptr, .strict = is_strict_ || ops != nullptr, .destinations = destinations};
  if (!plans_->run([&](const TensorList& traced) { return graph::Results{body(traced)}; }, inputs, results, options)) {
    results.tensors = body({inputs.begin(), inputs.end()});
    if (!destinations.empty()) graph::write_results(destinations, results.tensors);
  }
  for (const graph::StepTime& step : times) ops->emplace_back(step.op);
  return std::move(results.tensors);
}

std::size_t CompiledState::plan_count() const { return plans_->size(); }

}  // namespace tenslet::detail
