#include "base/platform/permissions.h"

#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace tenslet::detail::platform {
namespace {

constexpr mode_t all_rights = 07;
constexpr unsigned group_shift = 3;

/// The mode, with no more than `rights` for the group.
mode_t with_group_limited(mode_t mode, mode_t rights) { return mode & ~((all_rights & ~rights) << group_shift); }

#ifdef __linux__

constexpr const char* access_list_name = "system.posix_acl_access";

/// Fills `bytes` through a call that takes a buffer and its size. Returns whether the call succeeded.
bool fetch(std::string& bytes, auto call) {
  static_assert(XATTR_LIST_MAX <= XATTR_SIZE_MAX);
  bytes.resize(XATTR_SIZE_MAX);
  const ssize_t size = call(bytes.data(), bytes.size());
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  return size >= 0;
}

bool fetch_attribute(const std::filesystem::path& path, const char* name, std::string& value) {
  return fetch(value, [&](char* buffer, std::size_t size) { return getxattr(path.c_str(), name, buffer, size); });
}

/// Whether the last call failed because there is no such attribute or file, or the file system has no attributes.
bool was_absent() { return errno == ENODATA || errno == ENOENT || errno == ENOTSUP; }

/// Capabilities and integrity signatures apply to the old content, so a save drops them, as a write in place would.
bool is_copied(std::string_view name) {
  return name != access_list_name && name != "security.capability" && name != "security.ima" && name != "security.evm";
}

bool copy_attributes(const std::filesystem::path& old, int descriptor) {
  std::string names;
  if (!fetch(names, [&](char* buffer, std::size_t size) { return listxattr(old.c_str(), buffer, size); }))
    return was_absent();
  std::string value;
  for (std::size_t start = 0; start < names.size(); start += std::strlen(&names[start]) + 1) {
    const char* const name = &names[start];
    if (!is_copied(name)) continue;
    if (fetch_attribute(old, name, value) && fsetxattr(descriptor, name, value.data(), value.size(), 0) == 0) continue;
    if (!was_absent() && errno != EPERM && errno != EACCES) return false;
  }
  return true;
}

/// Limits the ACL's entry for the owning group to `rights`, and returns the rights that the entry keeps.
mode_t limit_group_entry(std::string& list, mode_t rights) {
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof(entry) <= list.size(); at += sizeof(entry)) {
    std::memcpy(&entry, &list[at], sizeof(entry));
    if (entry.e_tag != ACL_GROUP_OBJ) continue;
    entry.e_perm &= static_cast<std::uint16_t>(rights);
    std::memcpy(&list[at], &entry, sizeof(entry));
    return entry.e_perm;
  }
  return 0;
}

#endif

}  // namespace

bool copy_permissions([[maybe_unused]] const std::filesystem::path& old, const FileStatus& status, int descriptor) {
  // Only root may give a file away, but its group can often be kept without that. Another group gets no more than
  // everybody had. File systems that have no owners or modes refuse these calls.
  const bool keeps_group = fchown(descriptor, status.owner, status.group) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), status.group) == 0;
  mode_t group_rights = keeps_group ? all_rights : status.mode & all_rights;
#ifdef __linux__
  if (!copy_attributes(old, descriptor)) return false;
  if (std::string list; fetch_attribute(old, access_list_name, list)) {
    // Setting the ACL sets the mode too, whose group bits then hold the ACL's mask.
    group_rights = limit_group_entry(list, group_rights);
    if (fsetxattr(descriptor, access_list_name, list.data(), list.size(), 0) == 0) return true;
    if (errno != ENOTSUP) return false;
  } else if (!was_absent()) {
    return false;
  } else if (fgetxattr(descriptor, access_list_name, nullptr, 0) >= 0) {
    // The new file has inherited the folder's default ACL, and the old file had none.
    if (fremovexattr(descriptor, access_list_name) != 0) return false;
  }
#endif
  fchmod(descriptor, with_group_limited(status.mode & 0777U, group_rights));
  return true;
}

}  // namespace tenslet::detail::platform
