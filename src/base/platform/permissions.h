#pragma once

#include "base/platform/files.h"

namespace tenslet::detail::platform {

/// Implements `OpenFile::copy_permissions`. Returns false, with `errno` set, if it fails.
bool copy_permissions(const std::filesystem::path& old, const FileStatus& status, int descriptor);

}  // namespace tenslet::detail::platform
