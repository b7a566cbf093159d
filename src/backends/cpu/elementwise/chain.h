#pragma once

#include <optional>
#include <string_view>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/kernel_list.h"

namespace tenslet::detail {

/// Where each target lists the row kernel of an op and a dtype, if there is one.
std::optional<std::size_t> row_kernel_position(std::string_view op, DType dtype);
/// That kernel, for the target in use.
const RowKernel& row_kernel_at(std::size_t position);

void list_reference_chain(KernelList& list);
void list_simd_chain(KernelList& list);

}  // namespace tenslet::detail
