#pragma once

#include <nanobind/nanobind.h>

namespace tenslet::python {

void bind_compile(nanobind::module_& module);

}  // namespace tenslet::python
