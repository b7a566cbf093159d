#pragma once

#include <nanobind/nanobind.h>

namespace tenslet::python {

/// Binds the `tenslet` command, for `__main__.py`. Its arguments are bytes, since a file's name need not be UTF-8.
void bind_command(nanobind::module_& module);

}  // namespace tenslet::python
