#pragma once

#include <optional>

#include "io/file_system.h"

namespace tenslet::detail {

/// Resolves `name` in the folder of `file`. Returns nothing if it escapes that folder (path traversal). If `file` is a
/// symbolic link, `name` may also link into its target's folder, as in a content-addressed download cache.
std::optional<Path> find_beside(const Path& file, const Path& name);

}  // namespace tenslet::detail
