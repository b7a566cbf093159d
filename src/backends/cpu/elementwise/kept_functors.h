#pragma once

#include "backends/cpu/elementwise/functor.h"
#include "base/tailoring.h"

// A tailored build includes this ahead of each file of rows.

namespace tenslet::detail {

/// A functor that takes only the dtypes for which a tailored build keeps it.
template <class F>
struct KeptFunctor : F {
  static constexpr bool is_kept = keeps_op(F::name);

  template <class T>
  static constexpr bool takes = is_kept && F::template takes<T> && keeps_rows_of(dtype_of<T>);
};

/// Takes the place of the plain function for a list that has yet to be narrowed.
template <template <class, class> class Rows, class... Functors, class Add>
  requires(!(requires { Functors::is_kept; } || ...))
void for_each_row_kernel(FunctorList<Functors...> /*functors*/, Add add) {
  for_each_row_kernel<Rows>(FunctorList<KeptFunctor<Functors>...>(), add);
}

}  // namespace tenslet::detail
