// fmt/core.h compiles the whole implementation in any file that sets this first.
#define FMT_HEADER_ONLY

#include "base/fail.h"

#include <fmt/format.h>

namespace tenslet::detail {

std::string format_message(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace tenslet::detail
