#include "bindings.h"

namespace tenslet::python {

void bind_normalization(nb::module_& /*module*/) {}

}  // namespace tenslet::python
