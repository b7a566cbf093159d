#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/cuda/cuda_driver.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"

namespace tenslet::detail::gpu::cuda {

/// A device's one `State`, which holds a library's handle and plans. It lasts as long as the process.
template <class State>
State& state_of(const CudaDriver& driver) {
  struct States {
    ForkSafeMutex mutex;
    std::map<const CudaDriver*, State> all;
  };
  States& states = immortal([] { return States(); });
  const std::lock_guard lock(states.mutex);
  return states.all[&driver];
}

}  // namespace tenslet::detail::gpu::cuda
