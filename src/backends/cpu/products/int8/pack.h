#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The stride from one column's parameter to the next: 0 if it is per tensor, and the vector's if it is per channel.
inline std::int64_t column_stride(const TensorSpec& values) { return values.size() == 1 ? 0 : values.strides.back(); }

/// Does the work of "pack_integers". `offsets` may be null.
void pack_integer_panels(const RawTensor& weight, const RawTensor& zero_points, const RawTensor* offsets,
                         std::int64_t groups, std::byte* packed, const KernelContext& context);

}  // namespace tenslet::detail
