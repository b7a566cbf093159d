// Ops that select elements by index tensors or by masks.

#include <map>
#include <vector>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "base/fail.h"
#include "base/range_error.h"
#include "layout/selection.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// Checks every index, and then calls `visit(selected, source)` with each index of the selection, in row-major order,
/// and the index of the first input that it stands for.
template <class Visit>
void for_each_selected(const KernelCall& call, std::size_t first_index, Visit visit) {
  const auto& attributes = call.attributes<IndexAttributes>();
  const Shape& shape = call.input().shape;
  Shape block;
  for (std::size_t input = first_index; input < call.input_count(); ++input)
    broadcast_with(block, call.input(input).shape);
  const auto axis_of = [&](std::size_t which) { return normalize_axis("index", attributes.axes[which], shape.size()); };
  const auto position = [&](std::size_t which, const Shape& index) {
    const Scalar value = read(call.input(first_index + which), index);
    const std::int64_t extent = shape[axis_of(which)];
    const auto number = value.as<std::int64_t>();
    if (value.dtype() == DType::uint64 || number < -extent || number >= extent)
      throw_bad_selection(attributes, which, value, extent);
    return number < 0 ? number + extent : number;
  };
  for (std::size_t which = 0; which < attributes.axes.size(); ++which) {
    for_each_index(block, [&](const Shape& index) { position(which, index); });
  }

  const Selection selection = select_layout(call, call.input(), first_index);
  const AxisMask indexed = axis_mask("index", attributes.axes, shape.size());
  for_each_index(selection.shape, [&](const Shape& selected) {
    const Shape leading(selected.begin(), selected.begin() + selection.index_rank);
    Shape source = selected;
    if (attributes.position) {
      for (std::size_t axis = selection.index_rank; axis > selection.index_rank - block.size();)
        source.erase(source.begin() + --axis);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (indexed[axis]) source.insert(source.begin() + axis, 0);
      }
    }
    for (std::size_t which = 0; which < attributes.axes.size(); ++which)
      source[axis_of(which)] = position(which, leading);
    visit(selected, source);
  });
}

void gather_kernel(const KernelCall& call) {
  for_each_selected(call, 1, [&](const Shape& selected, const Shape& source) {
    write(call.output(), selected, read(call.input(), source));
  });
}

template <bool adds>
void scatter_kernel(const KernelCall& call) {
  std::map<void*, std::vector<Scalar>> arrivals;
  for_each_selected(call, 2, [&](const Shape& selected, const Shape& source) {
    arrivals[address_of(call.output(), source)].push_back(read(call.input(1), selected));
  });
  for_each_index(call.output().shape, [&](const Shape& index) {
    Scalar value = read(call.input(), index);
    if (const auto found = arrivals.find(address_of(call.output(), index)); found != arrivals.end()) {
      Total total(call.dtype());
      total.add(value);
      for (const Scalar& arrival : found->second) total.add(arrival);
      value = adds ? total.value() : found->second.back();
    }
    write(call.output(), index, value);
  });
}

/// The indices of the true elements, of which there must be as many as the attributes say.
std::vector<Shape> true_indices(std::string_view op, const KernelCall& call, const RawTensor& mask) {
  std::vector<Shape> indices;
  for_each_index(mask.shape, [&](const Shape& index) {
    if (read(mask, index).as<bool>()) indices.push_back(index);
  });
  if (const std::int64_t count = call.attributes<CountAttributes>().count; count != std::ssize(indices)) {
    fail<ArgumentError>("{}: expected {} true elements in the mask, got {}", op, count, indices.size());
  }
  return indices;
}

void nonzero_kernel(const KernelCall& call) {
  std::int64_t result = 0;
  for (const Shape& index : true_indices("nonzero", call, call.input())) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) write(call.output(axis), {result}, index[axis]);
    ++result;
  }
}

void masked_select_kernel(const KernelCall& call) {
  std::int64_t result = 0;
  for (const Shape& index : true_indices("masked_select", call, call.input(1)))
    write(call.output(), {result++}, read(call.input(), index));
}

void check_range_kernel(const KernelCall& call) {
  const auto& range = call.attributes<CheckRangeAttributes>();
  for_each_index(call.input().shape, [&](const Shape& index) {
    const Scalar value = read(call.input(), index);
    if (!(value.as<double>() >= range.low && value.as<double>() <= range.high)) throw_out_of_range(range, value);
  });
  write(call.output(), {}, true);
}

}  // namespace

void list_reference_indexing(KernelList& list) {
  add_kernels(list, "gather", all_dtypes, gather_kernel);
  add_kernels(list, "scatter", all_dtypes, scatter_kernel<false>);
  add_kernels(list, "scatter_add", all_dtypes, scatter_kernel<true>);
  add_kernels(list, "check_range", real_dtypes, check_range_kernel);
  add_kernels(list, "masked_select", all_dtypes, masked_select_kernel);
  list.push_back({"nonzero", DType::boolean, nonzero_kernel});
}

}  // namespace tenslet::detail
