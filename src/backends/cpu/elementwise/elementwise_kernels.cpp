#include <array>
#include <unordered_map>

#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/kernel_list.h"
#include "base/immortal.h"
#include "layout/loop.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

const RowKernelList& row_kernels() {
  return immortal([] {
    RowKernelList list;
    for (const auto family : {list_unary_rows, list_arithmetic_rows, list_division_rows, list_comparison_rows,
                              list_math_rows, list_complex_rows}) {
      family(list);
    }
    return list;
  });
}

/// The kernel's data is its entry in the first target's list.
void elementwise_kernel(const KernelCall& call) {
  const RowKernelList& lists = row_kernels();
  const auto position = static_cast<std::size_t>(static_cast<const RowKernel*>(call.kernel_data()) - lists[0].data());
  const RowKernel& kernel = lists[target_index()][position];
  std::array<const RawTensor*, max_operands - 1> inputs{};
  for (std::size_t index = 0; index < call.input_count(); ++index) inputs[index] = &call.input(index);
  map_rows(kernel, kernel.has_parameter ? call.attributes<ParameterAttributes>().value : 0, call.output(),
           {inputs.data(), call.input_count()}, call.context());
}

}  // namespace

std::optional<std::size_t> row_kernel_position(std::string_view op, DType dtype) {
  // By op and dtype, one more than the position in the lists.
  using Positions = std::unordered_map<std::string_view, std::array<std::uint16_t, dtype_count>>;
  const Positions& positions = immortal([] {
    Positions all;
    std::uint16_t position = 0;
    for (const RowKernel& kernel : row_kernels()[0]) all[kernel.op][index_of(kernel.dtype)] = ++position;
    return all;
  });
  const auto found = positions.find(op);
  const std::size_t position = found == positions.end() ? 0 : found->second[index_of(dtype)];
  return position == 0 ? std::nullopt : std::optional(position - 1);
}

const RowKernel& row_kernel_at(std::size_t position) { return row_kernels()[target_index()][position]; }

const RowKernel& find_row_kernel(std::string_view op, DType dtype) {
  return row_kernel_at(*row_kernel_position(op, dtype));
}

void list_simd_elementwise(KernelList& list) {
  for (const RowKernel& kernel : row_kernels()[0])
    list.push_back({kernel.op, kernel.dtype, elementwise_kernel, &kernel});
}

}  // namespace tenslet::detail
