#pragma once

#include <span>
#include <vector>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/simd/target.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The same kernels in the same order, for each target.
using RowKernelList = PerTarget<std::vector<RowKernel>>;

/// Appends a list of functors, given the template of their rows for each target.
template <template <class, class> class... Rows, class Functors>
void list_rows(Functors functors, RowKernelList& list, bool is_costly = false) {
  std::size_t target = 0;
  const auto add = [&](RowKernel kernel) {
    kernel.is_costly = is_costly;
    list[target].push_back(kernel);
  };
  ((for_each_row_kernel<Rows>(functors, add), ++target), ...);
}

void list_unary_rows(RowKernelList& list);
void list_arithmetic_rows(RowKernelList& list);
void list_division_rows(RowKernelList& list);
void list_comparison_rows(RowKernelList& list);
void list_math_rows(RowKernelList& list);
void list_complex_rows(RowKernelList& list);

/// The kernel of an op and a dtype that it takes, for the target in use.
const RowKernel& find_row_kernel(std::string_view op, DType dtype);

/// Runs a row kernel over operands of any layouts and dtypes, which broadcast to the output.
void map_rows(const RowKernel& kernel, double parameter, const RawTensor& output,
              std::span<const RawTensor* const> inputs, const KernelContext& context);

}  // namespace tenslet::detail
