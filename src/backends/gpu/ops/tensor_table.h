#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "backends/gpu/runtime/launch.h"

namespace tenslet::detail::gpu {

/// Runs one kernel on many tensors in few launches. Each job is a row of a table, which travels as an argument and so
/// needs no upload. kernels/tensor_table.cl reads it.
class TensorTable {
 public:
  /// `declare` adds what all rows share to each launch.
  TensorTable(GpuBackend& gpu, Name file, Name kernel, std::function<void(Launch&)> declare);

  /// All rows have as many tensors and numbers. The tensors' memory must stay allocated until `flush`.
  void add(std::int64_t groups, std::span<const DeviceAddress> tensors, std::initializer_list<std::int64_t> numbers);
  /// Launches the rows that are waiting.
  void flush();

 private:
  std::int64_t place_word(DeviceAddress tensor);

  GpuBackend& gpu_;
  Name file_;
  Name kernel_;
  std::function<void(Launch&)> declare_;
  /// CUDA reaches all memory from one pointer. OpenCL needs one into each buffer.
  bool is_flat_;
  SmallVector<DeviceAddress, 8> origins_;
  std::vector<std::int64_t> words_;
  std::int64_t rows_ = 0;
  std::int64_t groups_ = 0;
};

}  // namespace tenslet::detail::gpu
