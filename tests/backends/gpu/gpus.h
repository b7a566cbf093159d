#pragma once

#include "backends/gpu/runtime/gpu_backend.h"
#include "base/platform/system.h"
#include "support/checks.h"
#include "support/layouts.h"

// What the GPU tests share. They run on every GPU of the machine, or on the one that TENSLET_TEST_DEVICE names.

namespace tenslet::testing {

inline std::vector<Device> gpus() {
  if (const auto named = detail::environment_variable("TENSLET_TEST_DEVICE")) return {*named};
  std::vector<Device> all = devices();
  all.erase(all.begin());
  return all;
}

/// Each new dtype or layout may cost a compilation, so tests take a seeded sample unless TENSLET_TEST_ALL is set.
inline bool tests_everything() { return detail::environment_variable("TENSLET_TEST_ALL").has_value(); }

inline detail::gpu::GpuBackend& backend_at(Device device) {
  return dynamic_cast<detail::gpu::GpuBackend&>(detail::backend_of(device, "test"));
}

/// A copy on a device with the same strides, in a storage that is as small as it can be.
inline Tensor with_layout_on(Device device, const Tensor& tensor) {
  if (tensor.size() == 0) return tensor.to(device);

  std::int64_t high = 0;
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis)
    high += (tensor.shape()[axis] - 1) * std::max<std::int64_t>(tensor.strides()[axis], 0);
  const std::int64_t end = tensor.offset() + high + 1;
  return tensor.as_strided({end}, {1}, 0).to(device).as_strided(tensor.shape(), tensor.strides(), tensor.offset());
}

/// A test for each GPU. Instantiate it with ON_EVERY_GPU.
class GpuTest : public ::testing::TestWithParam<Device> {
 protected:
  Tensor there(const Tensor& tensor) const { return with_layout_on(device, tensor); }

  /// The ops that have run through the CPU since the test began.
  std::vector<std::string> new_fallbacks() {
    std::vector<std::string> ops;
    for (const auto& [op, count] : cpu_fallbacks()) {
      if (count != fallbacks_[op]) ops.push_back(op);
    }
    return ops;
  }

  const Device device = GetParam();
  detail::gpu::GpuBackend& gpu = backend_at(device);
  std::mt19937_64 random{1};

 private:
  std::map<std::string, std::int64_t> fallbacks_ = cpu_fallbacks();
};

inline std::string device_label(Device device) {
  return std::string(to_string(device.target())) + std::to_string(device.index());
}

#define ON_EVERY_GPU(Suite)                                        \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(gpus()), \
                           [](const auto& test) { return device_label(test.param); })

}  // namespace tenslet::testing
