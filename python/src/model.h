#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

namespace tenslet {
class Model;
}  // namespace tenslet

namespace tenslet::python {

void bind_model_training(nanobind::class_<Model>& kind);

/// A model's names may hold any bytes. Invalid UTF-8 round-trips by "surrogateescape", as in Python's file names.
nanobind::str from_name(const std::string& name);
nanobind::typed<nanobind::list, nanobind::str> from_names(const std::vector<std::string>& names);
std::string to_name(std::string_view op, nanobind::handle object);

}  // namespace tenslet::python
