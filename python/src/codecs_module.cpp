// A module of its own, so that only the command loads the libraries for pictures and sound.

#include <nanobind/nanobind.h>

#include "codecs/codecs.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_codecs, module) { module.attr("table") = nanobind::capsule(&tenslet::cli::codecs()); }
