#include "backends/gpu/cuda/libraries.h"

#include <filesystem>
#include <mutex>
#include <sstream>

#include "base/fail.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"
#include "base/platform/system.h"

namespace tenslet::detail::gpu::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int oldest_major = 12;
constexpr int newest_major = 13;

struct PackageFolders {
  ForkSafeMutex mutex;
  std::vector<std::string> paths;
};

PackageFolders& package_folders() {
  return immortal([] { return PackageFolders(); });
}

/// An empty one stands for the system's own search.
std::vector<fs::path> library_folders() {
  const std::lock_guard lock(package_folders().mutex);
  std::vector<std::string> roots = package_folders().paths;
  std::istringstream listed(environment_variable("TENSLET_PACKAGE_PATH").value_or(""));
  for (std::string root; std::getline(listed, root, ':');) roots.push_back(root);

  std::vector<fs::path> folders;
  for (const fs::path root : roots) {
    // CUDA 13's wheels share a folder, and CUDA 12's have one each.
    for (const char* const wheel : {"cu13", "cuda_nvrtc", "cublas", "cudnn"}) {
      if (root.is_absolute()) folders.push_back(root / "nvidia" / wheel / "lib");
    }
  }
  folders.emplace_back();
  folders.push_back(fs::path(environment_variable("CUDA_HOME").value_or("/usr/local/cuda")) / "lib64");
  return folders;
}

/// NVRTC opens its built-ins by name alone, which finds them in a wheel only once they are loaded.
void load_builtins(const fs::path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so.")) SharedLibrary::open(entry.path());
  }
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(package_folders().mutex);
  package_folders().paths = std::move(folders);
}

std::optional<SharedLibrary> open_library(const std::vector<std::string>& names) {
  for (const fs::path& folder : library_folders()) {
    for (const std::string& name : names) {
      const std::optional<SharedLibrary> library = SharedLibrary::open(folder / name);
      if (!library) continue;
      if (name.starts_with("libnvrtc")) load_builtins(folder);
      return library;
    }
  }
  return std::nullopt;
}

std::optional<SharedLibrary> open_optional_library(const std::vector<std::string>& names) {
  return environment_variable("TENSLET_CUDA_LIBRARIES") == "0" ? std::nullopt : open_library(names);
}

std::vector<std::string> versioned_names(const std::string& stem, int driver_version) {
  std::vector<std::string> names;
  for (int major = std::min(driver_version / 1000, newest_major); major >= oldest_major; --major)
    names.push_back(text("lib{}.so.{}", stem, major));
  return names;
}

}  // namespace tenslet::detail::gpu::cuda
