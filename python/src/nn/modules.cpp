#include "bindings.h"

namespace tenslet::python {

void bind_modules(nb::module_& /*module*/) {}

}  // namespace tenslet::python
