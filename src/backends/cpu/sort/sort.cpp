// The kernels that sort each line, or the start of it: elements become keys, and keys are sorted.

#include <algorithm>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/sort/keys.h"
#include "backends/cpu/sort/least.h"
#include "backends/cpu/sort/panels.h"
#include "backends/cpu/sort/positions.h"
#include "backends/cpu/sort/quicksort.h"
#include "tenslet/sorting_attributes.h"

namespace tenslet::detail {
namespace {

template <class Key>
void sort_panel(const Panel& panel, const Ordering& ordering, const KernelContext& context) {
  const std::int64_t size = panel.lines.size();
  const bool is_in_place = itemsize(ordering.dtype) == sizeof(Key);
  const Buffer<Key> widened(is_in_place ? 0 : size, context);
  Key* const keys = is_in_place ? reinterpret_cast<Key*>(panel.output) : widened.data();
  const bool is_lossless = encode_keys(ordering, keys, panel.input, size, context);
  sort_lines(keys, panel.lines, context);
  decode_keys(ordering, panel.output, keys, size, context);
  if (!is_lossless) restore_lost_bits(ordering, panel.output, panel.input, panel.lines, context);
}

/// Finds the first `count` of the positions that sort each line.
template <class Key>
void argsort_panel(const Panel& panel, const Ordering& ordering, std::int64_t count, const KernelContext& context) {
  const Lines& lines = panel.lines;
  auto* const output = reinterpret_cast<std::int64_t*>(panel.output);
  if (!lines.are_columns && is_worth_filtering(count, lines.length)) {
    return for_each_line(lines, context, [&](std::int64_t line) {
      find_least<Key>(output + line * count, count, ordering,
                      panel.input + lines.start(line) * itemsize(ordering.dtype), lines.length, context);
    });
  }

  const Buffer<Key> keys(lines.size(), context);
  encode_keys(ordering, keys.data(), panel.input, lines.size(), context);
  if (count == lines.length) return sort_positions(output, keys.data(), lines, context);
  const Buffer<std::int64_t> all(lines.size(), context);
  sort_positions(all.data(), keys.data(), lines, context);
  const auto plane_of = [&](std::int64_t* positions, const Lines& layout) {
    return Plane{reinterpret_cast<std::byte*>(positions), DType::int64, layout.start(1), layout.step()};
  };
  copy_plane(plane_of(output, {lines.count, count, lines.are_columns}), plane_of(all.data(), lines), lines.count,
             count);
}

void sort_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<SortAttributes>();
  const Ordering ordering{call.dtype(), attributes.descending};
  const auto sort = ordering.has_wide_keys() ? sort_panel<std::int64_t> : sort_panel<std::int32_t>;
  for_each_panel(call, attributes.axis, [&](const Panel& panel) { sort(panel, ordering, call.context()); });
}

void argsort_lines(const KernelCall& call, std::int64_t axis, bool descending, std::int64_t most) {
  const Ordering ordering{call.dtype(), descending};
  const auto argsort = ordering.has_wide_keys() ? argsort_panel<std::int64_t> : argsort_panel<std::int32_t>;
  for_each_panel(call, axis, [&](const Panel& panel) {
    argsort(panel, ordering, std::min(most, panel.lines.length), call.context());
  });
}

void argsort_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<SortAttributes>();
  argsort_lines(call, attributes.axis, attributes.descending, INT64_MAX);
}

void top_k_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<TopKAttributes>();
  argsort_lines(call, attributes.axis, attributes.largest, attributes.k);
}

}  // namespace

void list_simd_sort(KernelList& list) {
  add_kernels(list, "sort", real_dtypes, sort_kernel);
  add_kernels(list, "argsort", real_dtypes, argsort_kernel);
  add_kernels(list, "top_k", real_dtypes, top_k_kernel);
}

}  // namespace tenslet::detail
