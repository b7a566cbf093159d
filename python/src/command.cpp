#include "command.h"

#include "codecs/codecs.h"
#include "command_line.h"

const tenslet::cli::Codecs& tenslet::cli::codecs() {
  const auto table = nanobind::cast<nanobind::capsule>(nanobind::module_::import_("tenslet._codecs").attr("table"));
  return *static_cast<const Codecs*>(table.data());
}

namespace tenslet::python {

namespace nb = nanobind;

void bind_command(nb::module_& module) {
  module.def("_run_command", [](const nb::typed<nb::list, nb::bytes>& arguments) {
    std::vector<std::string> words;
    for (const nb::handle argument : arguments) {
      const auto bytes = nb::cast<nb::bytes>(argument);
      words.emplace_back(bytes.c_str(), bytes.size());
    }
    return cli::run_command_line(std::move(words));
  });
}

}  // namespace tenslet::python
