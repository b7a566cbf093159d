#pragma once

namespace tenslet::python {

/// Makes long calls run Python's signal handlers between their steps, so that Ctrl-C stops them.
void watch_signals();

}  // namespace tenslet::python
