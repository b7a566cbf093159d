#include "tenslet/runtime.h"

namespace tenslet {

std::string_view version() { return TENSLET_VERSION; }

}  // namespace tenslet
