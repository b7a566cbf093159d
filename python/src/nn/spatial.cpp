#include "bindings.h"

namespace tenslet::python {

void bind_spatial(nb::module_& /*module*/) {}

}  // namespace tenslet::python
