#include "io/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/platform/system.h"
#include "io/missing_file.h"
#include "io/permissions.h"
#include "io/quoting.h"

namespace tenslet::detail {
namespace {

constexpr std::string_view temporary_prefix = ".tenslet-";
constexpr std::string_view temporary_suffix = ".tmp";
constexpr std::string_view lock_name = ".tenslet-lock";
constexpr int lock_flags = O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

/// What is copied at a time: enough to hide a call to the system.
constexpr std::int64_t copied_bytes = std::int64_t{1} << 20U;

/// Some systems refuse to move 2 GiB in one call.
constexpr std::size_t largest_transfer = std::size_t{1} << 30U;

/// Linux's own limit.
constexpr int longest_link_chain = 40;

using Status = struct stat;

std::string last_error() { return std::generic_category().message(errno); }

std::string_view kind_of_file(const Status& status) {
  if (S_ISDIR(status.st_mode)) return "a directory";
  if (S_ISFIFO(status.st_mode)) return "a pipe";
  return S_ISSOCK(status.st_mode) ? "a socket" : "a device";
}

/// Repeats a call that a signal interrupts.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

[[noreturn]] void fail_to(std::string_view action, const Path& path) {
  const std::string reason = last_error();
  fail<IoError>("save: {}: cannot {} the file: {}", in_quotes(path.native()), action, reason);
}

/// Nothing if there is no file.
std::optional<Status> replaceable_status(const Path& path) {
  Status status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) fail_to("create", path);
    return std::nullopt;
  }
  if (!S_ISREG(status.st_mode))
    fail<IoError>("save: {}: expected a regular file, got {}", in_quotes(path.native()), kind_of_file(status));
  // A rename would replace a file that its owner has protected from writes.
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_to("replace", path);
  return status;
}

bool has_name(const Descriptor& file, const Path& path) {
  Status opened{};
  Status named{};
  return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(std::string origin, Path path) : origin_(std::move(origin)), path_(std::move(path)) {
  Status status{};
  const auto check = [&](int result) {
    if (result < 0 && errno == ENOENT) fail<MissingFileError>("{}: cannot open the file: {}", origin_, last_error());
    if (result < 0) fail<IoError>("{}: cannot open the file: {}", origin_, last_error());
    if (!S_ISREG(status.st_mode)) fail<IoError>("{}: expected a regular file, got {}", origin_, kind_of_file(status));
  };
  // Opening a pipe or a device has effects of its own. O_NONBLOCK is for one that takes the file's place meanwhile.
  check(stat(path_.c_str(), &status));
  descriptor_ = Descriptor(uninterrupted([&] { return open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }));
  check(descriptor_.get() < 0 ? -1 : fstat(descriptor_.get(), &status));
  size_ = status.st_size;
}

void InputFile::read(std::int64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count = uninterrupted([&] {
      return pread(descriptor_.get(), destination.data(), std::min(destination.size(), largest_transfer), offset);
    });
    if (count < 0) fail<IoError>("{}: cannot read the file: {}", origin_, last_error());
    if (count == 0) fail<IoError>("{}: the file became shorter while it was read", origin_);
    destination = destination.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

std::shared_ptr<std::byte> InputFile::map() const {
  const auto bytes = static_cast<std::size_t>(size_);
  // Without MAP_NORESERVE, a file that is larger than the machine's memory is refused.
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_.get(), 0);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(pages), [bytes](std::byte* first) { munmap(first, bytes); }};
}

bool InputFile::is_replaced() const { return !has_name(descriptor_, path_); }

StagedFile::StagedFile(Path destination, const Path& predecessor) : StagedFile() {
  destination_ = std::move(destination);
  std::optional<Status> old = replaceable_status(destination_);
  const Path& model = old ? destination_ : predecessor;
  if (Status status{}; !old && stat(predecessor.c_str(), &status) == 0 && S_ISREG(status.st_mode)) old = status;

  Path temporary = destination_.parent_path() / text("{}{:016x}{}", temporary_prefix, entropy_seed(), temporary_suffix);
  descriptor_ = Descriptor(uninterrupted(
      [&] { return open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666); }));
  if (descriptor_.get() < 0) fail_to("create", destination_);
  temporary_ = std::move(temporary);
  if (old && !copy_permissions(model, *old, descriptor_.get())) fail_to("keep the permissions of", destination_);
}

StagedFile::~StagedFile() {
  if (!is_kept_ && !temporary_.empty()) remove_file(temporary_);
}

void StagedFile::expect(double bytes) const {
  struct statvfs volume{};
  if (fstatvfs(descriptor_.get(), &volume) != 0) return;
  const double capacity = static_cast<double>(volume.f_blocks) * static_cast<double>(volume.f_frsize);
  if (capacity > 0 && bytes > capacity) {
    fail<IoError>("save: {}: cannot write {:.0f} bytes to a file system of {:.0f}", in_quotes(destination_.native()),
                  bytes, capacity);
  }
}

void StagedFile::append(Bytes bytes) {
  overwrite(size_, bytes);
  size_ += std::ssize(bytes);
}

void StagedFile::overwrite(std::int64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return pwrite(descriptor_.get(), bytes.data(), std::min(bytes.size(), largest_transfer), offset); });
    if (count == 0) errno = ENOSPC;
    if (count <= 0) fail_to("write", destination_);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

void StagedFile::finish() {
  if (descriptor_.get() < 0) return;
  // These two errors mean that the file system has no such operation.
  if (uninterrupted([&] { return fsync(descriptor_.get()); }) != 0 && errno != EINVAL && errno != ENOTSUP)
    fail_to("write", destination_);
  if (close(descriptor_.release()) != 0 && errno != EINTR) fail_to("write", destination_);
}

void StagedFile::commit() {
  finish();
  if (rename(temporary_.c_str(), destination_.c_str()) != 0) fail_to("replace", destination_);
  keep();
  sync_folder_of(destination_);
}

void StagedFile::link_to_destination() {
  if (!remove_file(destination_)) fail_to("replace", destination_);
  if (link(temporary_.c_str(), destination_.c_str()) == 0) return;

  const InputFile original(text("save: {}", in_quotes(destination_.native())), temporary_);
  StagedFile copy(destination_, temporary_);
  std::vector<std::byte> buffer;
  while (copy.size() < size_) {
    buffer.resize(static_cast<std::size_t>(std::min(size_ - copy.size(), copied_bytes)));
    original.read(copy.size(), buffer);
    copy.append(buffer);
  }
  copy.commit();
}

FolderLock::FolderLock(const Path& file) : path_(file.parent_path() / lock_name) {
  // The holder removes the file, so one that was opened before that locks nothing.
  do {
    descriptor_ = Descriptor(uninterrupted([&] { return open(path_.c_str(), lock_flags | O_RDWR, 0666); }));
    // NFS needs the file open for writing. Elsewhere reading will do, which is all that another user's file may allow.
    if (descriptor_.get() < 0) descriptor_ = Descriptor(open(path_.c_str(), lock_flags | O_RDONLY, 0666));
  } while (uninterrupted([&] { return flock(descriptor_.get(), LOCK_EX); }) == 0 && !has_name(descriptor_, path_));
}

FolderLock::~FolderLock() {
  if (descriptor_.get() < 0) return;
  remove_file(path_);
  // Closing is not enough, since a child that was forked meanwhile has the file open too.
  flock(descriptor_.get(), LOCK_UN);
}

void check_path(std::string_view op, const Path& path) {
  if (path.native().find('\0') != std::string::npos)
    fail<ArgumentError>("{}: expected a path with no null character, got {}", op, in_quotes(path.native()));
}

void check_replaceable(const Path& path) { replaceable_status(path); }

bool is_temporary_name(std::string_view name) {
  return name.starts_with(temporary_prefix) && name.ends_with(temporary_suffix);
}

Path follow_links(Path path) {
  // A loop is left for the system to refuse.
  for (int links = 0; links < longest_link_chain; ++links) {
    std::error_code not_a_link;
    const Path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

Path resolved(const Path& path) {
  std::error_code error;
  Path result = std::filesystem::weakly_canonical(path, error);
  if (error) fail<IoError>("cannot follow the path {}: {}", in_quotes(path.native()), error.message());
  return result;
}

bool is_present(const Path& path) {
  Status status{};
  return lstat(path.c_str(), &status) == 0;
}

bool remove_file(const Path& path) { return unlink(path.c_str()) == 0 || errno == ENOENT; }

void sync_folder_of(const Path& path) {
  const Descriptor folder(open((path.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0) fsync(folder.get());
}

}  // namespace tenslet::detail
