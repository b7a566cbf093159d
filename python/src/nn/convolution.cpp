#include "bindings.h"

namespace tenslet::python {

void bind_convolution(nb::module_& /*module*/) {}

}  // namespace tenslet::python
