#include "backends/gpu/runtime/binary_cache.h"

#include <zlib.h>

#include <filesystem>

#include "base/fail.h"
#include "base/platform/files.h"
#include "base/platform/system.h"

namespace tenslet::detail::gpu {
namespace {

namespace fs = std::filesystem;

/// A file that is larger is none of ours.
constexpr std::int64_t most_file_bytes = std::int64_t{256} << 20U;

std::optional<fs::path> path_for(const std::string& key) {
  const std::string name = text("{:016x}.kernel", std::hash<std::string>()(key));
  if (const auto folder = environment_variable("TENSLET_CACHE_DIR")) return fs::path(*folder) / name;
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return fs::path(*folder) / "tenslet" / name;
  if (const auto folder = environment_variable("HOME")) return fs::path(*folder) / ".cache" / "tenslet" / name;
  return std::nullopt;
}

/// What comes before the binary in its file. It has the same length for any binary.
std::string header_for(const std::string& key, std::string_view binary) {
  return text("{}\n{:08x}\n", key, crc32_z(0, reinterpret_cast<const Bytef*>(binary.data()), binary.size()));
}

}  // namespace

std::optional<std::string> read_cached_binary(const std::string& key) {
  const std::optional<fs::path> path = path_for(key);
  platform::OpenFile file;
  platform::FileStatus status;
  if (!path || file.open_to_read(*path) || file.read_status(status) || status.size > most_file_bytes)
    return std::nullopt;
  std::string contents(static_cast<std::size_t>(status.size), '\0');
  std::span<std::byte> rest = std::as_writable_bytes(std::span(contents));
  const std::size_t header_size = header_for(key, "").size();
  if (file.read(0, rest) || contents.size() <= header_size) return std::nullopt;
  std::string binary = contents.substr(header_size);
  return contents.starts_with(header_for(key, binary)) ? std::optional(std::move(binary)) : std::nullopt;
}

void write_cached_binary(const std::string& key, const std::string& binary) {
  const std::optional<fs::path> path = path_for(key);
  if (!path || binary.empty()) return;
  std::error_code ignored;
  fs::create_directories(path->parent_path(), ignored);
  const fs::path temporary = text("{}.{:x}", path->string(), entropy_seed());
  const std::string contents = header_for(key, binary) + binary;
  platform::OpenFile file;
  if (file.create(temporary, true)) return;
  if (file.write(0, std::as_bytes(std::span(contents))) || platform::rename_file(temporary, *path))
    fs::remove(temporary, ignored);
}

}  // namespace tenslet::detail::gpu
