#pragma once

#include <optional>

#include "io/file_system.h"

namespace tenslet::detail {

/// The path of `name` in the folder of `file`; nothing if it leads out of that folder. A symbolic link may also lead
/// into the folder that `file` itself is a link into, as in a cache that keeps its contents apart from their names.
std::optional<Path> find_beside(const Path& file, const Path& name);

}  // namespace tenslet::detail
