#pragma once

#include <cstdint>
#include <memory>

#include "tenslet/creation.h"

// CUDA memory that other libraries use too. A stream is given as DLPack numbers it: 1 for the legacy default stream, 2
// for the thread's default stream, -1 for none, and otherwise its handle.
//
// Our stream is always ordered with the legacy one, which PyTorch and CuPy use by default. So with those, reads and
// writes on both sides happen in the program's order for as long as the memory is shared.

namespace tenslet::detail::gpu::cuda {

inline constexpr std::int64_t no_stream = -1;
inline constexpr std::int64_t legacy_stream = 1;

std::int64_t stream_of(Device device);

/// Has a stream wait for the work that is queued on the device. If that may have met a fault, it waits and throws that,
/// since the other library would never hear of it. Keep the result until the other library is done with the memory.
std::shared_ptr<void> hand_over(Device device, std::int64_t stream);

/// `borrow`, for the address of a CUDA device's memory. The owner is let go once the queued work is done.
Tensor borrow_on(Device device, void* address, DType dtype, const Shape& shape, BorrowOptions options);

}  // namespace tenslet::detail::gpu::cuda
