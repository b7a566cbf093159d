
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graph/plan_cache.h"

namespace tenslet::python {
namespace {

using detail::graph::PlanCache;
using detail::graph::Results;

/// `body` takes a list of tensors, and gives another with a note. This gives the same pair, or None if the function
/// has to run eagerly; with `names_ops`, it gives the op of each step instead.
nb::object run_plan(PlanCache& plans, nb::handle body, const TensorList& inputs, std::int64_t variant, bool strict,
                    bool names_ops) {
  const auto trace = [&](const TensorList& placeholders) {
    const nb::object pair = body(placeholders);
    return Results{nb::cast<TensorList>(pair[0]), std::make_shared<const nb::object>(pair[1])};
  };
  Results results;
  std::vector<detail::graph::StepTime> times;
  if (!plans.run(trace, inputs, results, {variant, names_ops ? &times : nullptr, strict})) return nb::none();
  if (!names_ops)
    return nb::make_tuple(std::move(results.tensors), *static_cast<const nb::object*>(results.note.get()));
  nb::list ops;
  for (const auto& step : times) ops.append(step.op);
  return ops;
}

}  // namespace

void bind_compile(nb::module_& module) {
  nb::class_<PlanCache>(module, "_PlanCache")
      .def(nb::init<std::size_t>())
      .def("run", run_plan,
           nb::sig(
               "def run(self, body: Any, inputs: list[Tensor], variant: int, strict: bool, names_ops: bool, /) -> Any"))
      .def("__len__", &PlanCache::size);
}

}  // namespace tenslet::python
