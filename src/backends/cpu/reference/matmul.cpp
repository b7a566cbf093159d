#include "backends/cpu/kernel_list.h"
#include "backends/cpu/products/matmul/linear_kernels.h"
#include "backends/cpu/reference/elements.h"

namespace tenslet::detail {
namespace {

void matmul_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    Shape left = index;
    Shape right = index;
    Total total(call.dtype());
    for (std::int64_t inner = 0; inner < call.input(0).shape.back(); ++inner) {
      left[index.size() - 1] = right[index.size() - 2] = inner;
      total.add(read(call.input(0), left), read(call.input(1), right));
    }
    write(call.output(), index, total.value());
  });
}

void linear_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    Total total(call.dtype());
    if (call.input_count() == 3) total.add(read(call.input(2), index));
    Shape source = index;
    for (source.back() = 0; source.back() < call.input(0).shape.back(); ++source.back()) {
      total.add(read(call.input(0), source), read(call.input(1), {index.back(), source.back()}));
    }
    write(call.output(), index, total.value());
  });
}

}  // namespace

void list_reference_matmul(KernelList& list) { add_kernels(list, "matmul", numeric_dtypes, matmul_kernel); }

void list_reference_linear(KernelList& list) { add_kernels(list, "linear", floating_dtypes, linear_kernel); }

}  // namespace tenslet::detail
