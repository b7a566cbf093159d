#include "bindings.h"

namespace tenslet::python {

void bind_optim(nb::module_& /*module*/) {}

}  // namespace tenslet::python
