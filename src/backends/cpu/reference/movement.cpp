// Ops that move elements about.

#include <numeric>
#include <vector>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "layout/padding.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

std::size_t axis_of(const KernelCall& call) {
  return normalize_axis("reference", call.attributes<AxisAttributes>().axis, call.input().shape.size());
}

std::size_t offset_of(const Shape& index, const Strides& strides, std::int64_t origin = 0) {
  return static_cast<std::size_t>(std::inner_product(index.begin(), index.end(), strides.begin(), origin));
}

void write_totals(const RawTensor& output, const std::vector<Total>& totals) {
  auto total = totals.begin();
  for_each_index(output.shape, [&](const Shape& index) { write(output, index, total++->value()); });
}

void copy_kernel(const KernelCall& call) {
  for_each_index(call.output().shape,
                 [&](const Shape& index) { write(call.output(), index, read(call.input(), index)); });
}

void concat_kernel(const KernelCall& call) {
  const std::size_t axis = axis_of(call);
  for_each_index(call.output().shape, [&](const Shape& index) {
    Shape source = index;
    std::size_t input = 0;
    while (source[axis] >= call.input(input).shape[axis]) source[axis] -= call.input(input++).shape[axis];
    write(call.output(), index, read(call.input(input), source));
  });
}

void pad_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<PadAttributes>();
  const Shape& shape = call.input().shape;
  for_each_index(call.output().shape, [&](const Shape& index) {
    Shape source = index;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      source[axis] -= attributes.before[axis];
      if (source[axis] >= 0 && source[axis] < shape[axis]) continue;
      if (attributes.mode == PadMode::constant) return write(call.output(), index, attributes.value);
      source[axis] = padding_source(source[axis], shape[axis], attributes.mode);
    }
    write(call.output(), index, read(call.input(), source));
  });
}

void scatter_strided_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ScatterStridedAttributes>();
  std::vector<Total> totals(static_cast<std::size_t>(attributes.size), Total(call.dtype()));
  for_each_index(call.input().shape, [&](const Shape& index) {
    totals[offset_of(index, attributes.strides, attributes.offset)].add(read(call.input(), index));
  });
  write_totals(call.output(), totals);
}

}  // namespace

void list_reference_movement(KernelList& list) {
  add_kernels(list, "copy", all_dtypes, copy_kernel);
  add_kernels(list, "concat", all_dtypes, concat_kernel);
  add_kernels(list, "pad", all_dtypes, pad_kernel);
  add_kernels(list, "scatter_strided", all_dtypes, scatter_strided_kernel);
}

}  // namespace tenslet::detail
