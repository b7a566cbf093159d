// A module of its own, so that only the command loads the libraries for pictures and sound.

#include <nanobind/nanobind.h>

#include "codecs/codecs.h"

NB_MODULE(_codecs, module) { module.attr("table") = nanobind::capsule(&tenslet::cli::codecs()); }
