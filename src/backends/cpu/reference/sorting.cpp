#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "layout/shape.h"
#include "tenslet/sorting_attributes.h"

namespace tenslet::detail {
namespace {

/// An element, compared exactly, with NaN above every number.
class Ordered {
 public:
  Ordered(const RawTensor& tensor, const Shape& index) {
    const Scalar value = read(tensor, index);
    if (is_floating(tensor.dtype)) {
      real_ = value.as<double>();
    } else if (is_signed_integer(tensor.dtype)) {
      signed_ = value.as<std::int64_t>();
    } else {
      unsigned_ = value.as<std::uint64_t>();
    }
  }

  bool operator<(const Ordered& other) const {
    return signed_ < other.signed_ || unsigned_ < other.unsigned_ || real_ < other.real_ ||
           (!std::isnan(real_) && std::isnan(other.real_));
  }

 private:
  double real_ = 0;
  std::int64_t signed_ = 0;
  std::uint64_t unsigned_ = 0;
};

/// Fills each line of the output with the start of the input's sorted line: its elements, or else their indices.
void sort_each_line(const KernelCall& call, std::int64_t signed_axis, bool descending, bool writes_indices) {
  const RawTensor& input = call.input();
  const RawTensor& output = call.output();
  const std::size_t axis = normalize_axis("sort", signed_axis, input.shape.size());
  Shape starts = input.shape;
  starts[axis] = 1;
  for_each_index(starts, [&](Shape from) {
    std::vector<Ordered> line;
    for (; from[axis] < input.shape[axis]; ++from[axis]) line.emplace_back(input, from);
    std::vector<std::size_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](std::size_t first, std::size_t second) {
      return descending ? line[second] < line[first] : line[first] < line[second];
    });

    Shape to = from;
    for (to[axis] = 0; to[axis] < output.shape[axis]; ++to[axis]) {
      from[axis] = static_cast<std::int64_t>(order[static_cast<std::size_t>(to[axis])]);
      if (writes_indices) {
        write(output, to, from[axis]);
      } else {
        std::memcpy(address_of(output, to), address_of(input, from), static_cast<std::size_t>(itemsize(input.dtype)));
      }
    }
  });
}

template <bool writes_indices>
void sort_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<SortAttributes>();
  sort_each_line(call, attributes.axis, attributes.descending, writes_indices);
}

void top_k_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<TopKAttributes>();
  sort_each_line(call, attributes.axis, attributes.largest, true);
}

void searchsorted_kernel(const KernelCall& call) {
  std::vector<Ordered> sorted;
  for_each_index(call.input(0).shape, [&](const Shape& index) { sorted.emplace_back(call.input(0), index); });
  const bool is_left = call.attributes<SearchAttributes>().side == Side::left;
  for_each_index(call.output().shape, [&](const Shape& index) {
    const Ordered value(call.input(1), index);
    const auto comes_before = [&](const Ordered& element) { return is_left ? element < value : !(value < element); };
    write(call.output(), index, std::partition_point(sorted.begin(), sorted.end(), comes_before) - sorted.begin());
  });
}

}  // namespace

void list_reference_sorting(KernelList& list) {
  add_kernels(list, "sort", real_dtypes, sort_kernel<false>);
  add_kernels(list, "argsort", real_dtypes, sort_kernel<true>);
  add_kernels(list, "top_k", real_dtypes, top_k_kernel);
  add_kernels(list, "searchsorted", real_dtypes, searchsorted_kernel);
}

}  // namespace tenslet::detail
