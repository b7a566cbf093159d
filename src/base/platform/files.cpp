#include "base/platform/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/platform/permissions.h"

namespace tenslet::detail::platform {
namespace {

using Path = std::filesystem::path;

/// Some systems refuse to move 2 GiB in one call.
constexpr std::size_t largest_transfer = std::size_t{1} << 30U;

/// `errno`, if a call's result is negative.
std::error_code error_of(ssize_t result) {
  return result < 0 ? std::error_code(errno, std::generic_category()) : std::error_code();
}

/// Repeats a call that a signal interrupts.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

FileKind kind_of(mode_t mode) {
  if (S_ISREG(mode)) return FileKind::regular;
  if (S_ISDIR(mode)) return FileKind::directory;
  if (S_ISFIFO(mode)) return FileKind::pipe;
  return S_ISSOCK(mode) ? FileKind::socket : FileKind::device;
}

FileStatus status_of(const struct stat& raw) {
  return {kind_of(raw.st_mode), raw.st_size, {raw.st_dev, raw.st_ino}, raw.st_uid, raw.st_gid, raw.st_mode};
}

}  // namespace

OpenFile::~OpenFile() {
  if (is_open()) close(descriptor_);
}

std::error_code OpenFile::open(const Path& path, int flags, unsigned mode) {
  if (is_open()) close(descriptor_);
  descriptor_ = uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); });
  return error_of(descriptor_);
}

std::error_code OpenFile::open_to_read(const Path& path) { return open(path, O_RDONLY | O_NONBLOCK); }

std::error_code OpenFile::create(const Path& path, bool is_private) {
  return open(path, O_WRONLY | O_CREAT | O_EXCL, is_private ? 0600 : 0666);
}

std::error_code OpenFile::open_and_lock(const Path& path) {
  constexpr int flags = O_CREAT | O_NOFOLLOW | O_NONBLOCK;
  // NFS needs the file open for writing. Elsewhere reading will do, which is all that another user's file may allow.
  if (open(path, flags | O_RDWR, 0666)) {
    if (const std::error_code error = open(path, flags | O_RDONLY, 0666)) return error;
  }
  return error_of(uninterrupted([&] { return flock(descriptor_, LOCK_EX); }));
}

void OpenFile::unlock() const { flock(descriptor_, LOCK_UN); }

std::error_code OpenFile::read_status(FileStatus& status) const {
  struct stat raw{};
  const std::error_code error = error_of(fstat(descriptor_, &raw));
  status = status_of(raw);
  return error;
}

double OpenFile::volume_bytes() const {
  struct statvfs volume{};
  if (fstatvfs(descriptor_, &volume) != 0) return 0;
  return static_cast<double>(volume.f_blocks) * static_cast<double>(volume.f_frsize);
}

std::error_code OpenFile::read(std::int64_t offset, std::span<std::byte>& rest) const {
  while (!rest.empty()) {
    const ssize_t count =
        uninterrupted([&] { return pread(descriptor_, rest.data(), std::min(rest.size(), largest_transfer), offset); });
    if (count <= 0) return error_of(count);
    rest = rest.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
  return {};
}

std::error_code OpenFile::write(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return pwrite(descriptor_, bytes.data(), std::min(bytes.size(), largest_transfer), offset); });
    if (count < 0) return error_of(count);
    if (count == 0) return std::make_error_code(std::errc::no_space_on_device);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
  return {};
}

std::shared_ptr<std::byte> OpenFile::map(std::size_t bytes) const {
  // Without MAP_NORESERVE, a file that is larger than the machine's memory is refused.
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(pages), [bytes](std::byte* first) { munmap(first, bytes); }};
}

std::error_code OpenFile::sync_and_close() {
  // These two errors mean that the file system has no such operation.
  const std::error_code unsynced = error_of(uninterrupted([&] { return fsync(descriptor_); }));
  if (unsynced && unsynced != std::errc::invalid_argument && unsynced != std::errc::not_supported) return unsynced;
  const std::error_code unclosed = error_of(close(std::exchange(descriptor_, -1)));
  return unclosed == std::errc::interrupted ? std::error_code() : unclosed;
}

std::error_code OpenFile::copy_permissions(const Path& old, const FileStatus& status) const {
  return error_of(platform::copy_permissions(old, status, descriptor_) ? 0 : -1);
}

std::error_code read_status(const Path& path, FileStatus& status) {
  struct stat raw{};
  const std::error_code error = error_of(stat(path.c_str(), &raw));
  status = status_of(raw);
  return error;
}

bool name_exists(const Path& path) {
  struct stat raw{};
  return lstat(path.c_str(), &raw) == 0;
}

std::error_code check_write_access(const Path& path) {
  return error_of(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS));
}

std::error_code rename_file(const Path& from, const Path& to) {
  return error_of(std::rename(from.c_str(), to.c_str()));
}

std::error_code make_hard_link(const Path& existing, const Path& name) {
  return error_of(link(existing.c_str(), name.c_str()));
}

std::error_code unlink_file(const Path& path) { return error_of(unlink(path.c_str())); }

void sync_folder(const Path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace tenslet::detail::platform
