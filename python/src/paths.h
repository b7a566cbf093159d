#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <string>

namespace tenslet::python {

inline bool is_path(nanobind::handle object) {
  return nanobind::isinstance<nanobind::str>(object) || nanobind::hasattr(object, "__fspath__");
}

inline std::filesystem::path to_path(nanobind::handle object) {
  const nanobind::bytes encoded(nanobind::module_::import_("os").attr("fsencode")(object));
  return std::string(encoded.c_str(), encoded.size());
}

}  // namespace tenslet::python
