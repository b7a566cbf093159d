#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

// The system's calls on files. Each returns the system's error, if any, and is retried when a signal interrupts it.
// io/file_system.h builds atomic saves and error messages on these.

namespace tenslet::detail::platform {

enum class FileKind : std::uint8_t { regular, directory, pipe, socket, device };

/// What `stat` tells.
struct FileStatus {
  FileKind kind = FileKind::regular;
  std::int64_t size = 0;
  /// The device and the inode, which are equal for two names of one file.
  std::pair<std::uint64_t, std::uint64_t> identity = {};
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
  std::uint32_t mode = 0;
};

/// Owns a file descriptor, which programs that this process starts do not inherit.
class OpenFile {
 public:
  OpenFile() = default;
  OpenFile(OpenFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  OpenFile& operator=(OpenFile&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~OpenFile();

  /// Does not wait if the path names a pipe.
  std::error_code open_to_read(const std::filesystem::path& path);
  /// Creates a file to write, and fails if the name is taken. Only its owner can open a private one.
  std::error_code create(const std::filesystem::path& path, bool is_private);
  /// Opens or creates the file, and waits for an exclusive `flock` on it. Does not follow a symbolic link.
  std::error_code open_and_lock(const std::filesystem::path& path);
  void unlock() const;
  bool is_open() const { return descriptor_ >= 0; }

  std::error_code read_status(FileStatus& status) const;
  /// The size in bytes of the file system that holds it; 0 if that is unknown.
  double volume_bytes() const;

  /// Fills `rest` from the front, and leaves in it what lies past the end of the file. Threads may call it at once.
  std::error_code read(std::int64_t offset, std::span<std::byte>& rest) const;
  std::error_code write(std::int64_t offset, std::span<const std::byte> bytes) const;
  /// A private, copy-on-write mapping of the first `bytes`; null if it cannot be mapped.
  std::shared_ptr<std::byte> map(std::size_t bytes) const;
  /// Waits until the data is on the disk, where the file system allows that, and closes the file.
  std::error_code sync_and_close();

  /// Gives this file the owner, group, mode, ACL and other extended attributes of the file at `old`, as far as this
  /// process may, and never more rights for anybody than that file gave. It fails only at something that the file
  /// system could have kept.
  std::error_code copy_permissions(const std::filesystem::path& old, const FileStatus& status) const;

 private:
  std::error_code open(const std::filesystem::path& path, int flags, unsigned mode = 0);

  int descriptor_ = -1;
};

/// Follows symbolic links.
std::error_code read_status(const std::filesystem::path& path, FileStatus& status);
/// Whether anything has this name, even a broken link.
bool name_exists(const std::filesystem::path& path);
/// Fails unless this process may write to the file.
std::error_code check_write_access(const std::filesystem::path& path);

/// Replaces any file at `to` atomically.
std::error_code rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
std::error_code make_hard_link(const std::filesystem::path& existing, const std::filesystem::path& name);
std::error_code unlink_file(const std::filesystem::path& path);
/// Waits until the names in a folder are on the disk, where the file system allows that.
void sync_folder(const std::filesystem::path& folder);

}  // namespace tenslet::detail::platform
