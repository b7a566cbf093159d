// Binary search, for many values at once.

#include <algorithm>
#include <array>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/sort/keys.h"
#include "tenslet/sorting_attributes.h"

namespace tenslet::detail {
namespace {

/// This many branchless binary searches are interleaved, so that their cache misses overlap.
constexpr std::int64_t batch = 16;
/// The fewest values that are worth handing to another thread.
constexpr std::int64_t grain_values = 1024;

/// For each key, counts the elements whose keys are less, or else not greater. There is at least one element.
template <bool counts_equal, class Map, class Key>
void search(std::int64_t* counts, const Key* keys, std::int64_t key_count, const Map map, const RawTensor& sorted) {
  const auto* const elements = static_cast<const typename Map::Bits*>(sorted.data);
  const std::int64_t stride = sorted.strides[0];
  const auto comes_before = [&](std::int64_t position, Key key) -> std::int64_t {
    const Key other = map.key_of(elements[position * stride]);
    return counts_equal ? other <= key : other < key;
  };
  for (std::int64_t first = 0; first < key_count; first += batch) {
    const std::int64_t end = std::min(first + batch, key_count);
    std::fill(counts + first, counts + end, 0);
    for (std::int64_t left = sorted.shape[0]; left > 1; left -= left / 2) {
      for (std::int64_t index = first; index < end; ++index)
        counts[index] += left / 2 & -comes_before(counts[index] + left / 2, keys[index]);
    }
    for (std::int64_t index = first; index < end; ++index) counts[index] += comes_before(counts[index], keys[index]);
  }
}

void search_all(const KernelCall& call, const RawTensor& sorted, const RawTensor& values) {
  const KernelContext& context = call.context();
  const bool is_right = call.attributes<SearchAttributes>().side == Side::right;
  visit_key_map(sorted.dtype, [&]<class Map>() {
    using Key = typename Map::Key;
    context.parallel_for(values.size(), grain_values, [&](std::int64_t begin, std::int64_t end) {
      std::array<Key, grain_values> keys;
      for (; begin < end; begin += grain_values) {
        const std::int64_t count = std::min(grain_values, end - begin);
        encode_keys({values.dtype, false}, keys.data(), element_at(values, begin), count, context);
        (is_right ? search<true, Map, Key>
                  : search<false, Map, Key>)(static_cast<std::int64_t*>(call.output().data) + begin, keys.data(), count,
                                             Map(sorted.dtype, false), sorted);
      }
    });
  });
}

void searchsorted_kernel(const KernelCall& call) {
  const KernelContext& context = call.context();
  const RawTensor& sorted = call.input(0);
  const std::int64_t length = sorted.shape[0];
  if (length == 0) return fill_tensor(call.output(), 0, context);
  const RowMajor values(call.input(1), call.dtype(), context);
  // A few searches read the sorted elements in place. For many, it pays to encode them all as keys first.
  if (sorted.dtype == call.dtype() && values.raw().size() < length / 16) return search_all(call, sorted, values.raw());

  const Ordering ordering{call.dtype(), false};
  const DType key_dtype = ordering.has_wide_keys() ? DType::int64 : DType::int32;
  const Scratch keys = context.scratch(length * itemsize(key_dtype));
  encode_keys(ordering, keys.data(), element_at(RowMajor(sorted, call.dtype(), context).raw(), 0), length, context);
  search_all(call, {{key_dtype, {length}, {1}}, keys.data()}, values.raw());
}

}  // namespace

void list_simd_search(KernelList& list) { add_kernels(list, "searchsorted", real_dtypes, searchsorted_kernel); }

}  // namespace tenslet::detail
