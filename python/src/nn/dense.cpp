#include "bindings.h"

namespace tenslet::python {

void bind_dense(nb::module_& /*module*/) {}

}  // namespace tenslet::python
