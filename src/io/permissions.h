#pragma once

#include <sys/stat.h>

#include <filesystem>

namespace tenslet::detail {

/// Gives a new file the owner, group, mode, access list and other extended attributes of the file at `old`, as far as
/// this process may, and never more rights for anybody than that file gave. Returns false, with `errno` set, if it
/// fails at something that the file system could have kept.
bool copy_permissions(const std::filesystem::path& old, const struct stat& status, int descriptor);

}  // namespace tenslet::detail
