// The linear layer, `input * transpose(weight) + bias`: a GEMM on a transposed view, and then an addition.

#include <algorithm>
#include <array>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/products/matmul/linear_kernels.h"
#include "backends/cpu/products/matmul/product.h"
#include "base/dtype_dispatch.h"

namespace tenslet::detail {
namespace {

void linear_kernel(const KernelCall& call) {
  const KernelContext& context = call.context();
  const bool has_bias = call.input_count() == 3;
  // 16-bit floats are rounded after the bias is added.
  const RowMajor sums(call.output(), has_bias ? computed_dtype(call.dtype()) : call.dtype(), context, false);
  RawTensor weights = call.input(1);
  std::ranges::reverse(weights.shape);
  std::ranges::reverse(weights.strides);
  weights.shape[0] == 0 ? fill_tensor(sums.raw(), 0, context)
                        : multiply_real(sums.raw(), call.input(0), weights, context);
  if (has_bias)
    map_rows(find_row_kernel("add", call.dtype()), 0, call.output(), std::array{&sums.raw(), &call.input(2)}, context);
}

}  // namespace

void list_simd_linear(KernelList& list) { add_kernels(list, "linear", floating_dtypes, linear_kernel); }

}  // namespace tenslet::detail
