#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/platform/shared_library.h"

// Finds NVIDIA's libraries, which are no part of its driver.

namespace tenslet::detail::gpu::cuda {

/// Names the folders into which pip installs packages. NVIDIA's wheels are looked for there first.
void set_package_folders(std::vector<std::string> folders);

/// Opens the first of some file names, such as "libnvrtc.so.13". Each is looked for in NVIDIA's wheels, under the
/// folders above and those of TENSLET_PACKAGE_PATH; then where the system looks; then in a toolkit at CUDA_HOME or
/// /usr/local/cuda.
std::optional<SharedLibrary> open_library(const std::vector<std::string>& names);

/// The same for cuBLASLt and cuDNN, whose work the shared kernels can do. Nothing if TENSLET_CUDA_LIBRARIES is 0.
std::optional<SharedLibrary> open_optional_library(const std::vector<std::string>& names);

/// "lib<stem>.so.<major>" for each major version of CUDA that the driver can run, the newest first.
std::vector<std::string> versioned_names(const std::string& stem, int driver_version);

}  // namespace tenslet::detail::gpu::cuda
