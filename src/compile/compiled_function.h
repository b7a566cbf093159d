#pragma once

#include <cstddef>

#include "compile/deferring.h"
#include "compile/plan_cache.h"
#include "tenslet/compile.h"

namespace tenslet::detail::graph {

/// What `compile` keeps of a function. A frozen one tries `frozen` first, and is deferred if that cannot trace it.
struct CompiledFunction {
  explicit CompiledFunction(const CompileOptions& given)
      : options(given), frozen(given.max_plans), deferred(given.max_plans) {}

  std::size_t plan_count() const { return frozen.size() + deferred.plan_count(); }

  CompileOptions options;
  PlanCache frozen;
  DeferredFunction deferred;
};

}  // namespace tenslet::detail::graph
