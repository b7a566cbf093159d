#pragma once

#include <nanobind/nanobind.h>

namespace tenslet::python {

void bind_export(nanobind::module_& module);

}  // namespace tenslet::python
