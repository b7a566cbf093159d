#include "backends/cpu/index/check_range.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "base/range_error.h"

namespace tenslet::detail {
namespace {

/// Elements are converted and compared this many at a time, in the level-1 cache.
constexpr std::int64_t chunk = 512;
/// The least that is worth handing to another thread.
constexpr std::int64_t grain_elements = 32768;

/// The position of the first element from `begin` up to `end` that is outside `[low, high]`, or else `end`.
template <class T>
std::int64_t first_outside(const RawTensor& values, std::int64_t begin, std::int64_t end, T low, T high) {
  const auto is_outside = [=](T value) { return !(value >= low) || !(value <= high); };
  std::array<T, chunk> numbers;
  for (; begin < end; begin += chunk) {
    const std::int64_t count = std::min(chunk, end - begin);
    convert_row(numbers.data(), dtype_of<T>, element_at(values, begin), values.dtype, count);
    const std::span<const T> part(numbers.data(), static_cast<std::size_t>(count));
    // A loop with no early exit is vectorised.
    unsigned any = 0;
    for (const T value : part) any |= static_cast<unsigned>(is_outside(value));
    if (any != 0) return begin + (std::ranges::find_if(part, is_outside) - part.begin());
  }
  return end;
}

}  // namespace

void check_range_kernel(const KernelCall& call) {
  const auto& range = call.attributes<CheckRangeAttributes>();
  const RowMajor input(call.input(), call.input().dtype, call.context());
  const RawTensor& values = input.raw();
  const auto low = Scalar(range.low).as<float>();
  const auto high = Scalar(range.high).as<float>();
  const bool fits_float =
      (values.dtype == DType::float32 || itemsize(values.dtype) <= 2) && low == range.low && high == range.high;
  const auto search = [&](std::int64_t begin, std::int64_t end) {
    return fits_float ? first_outside(values, begin, end, low, high)
                      : first_outside(values, begin, end, range.low, range.high);
  };
  std::atomic<bool> failed = false;
  call.context().parallel_for(values.size(), grain_elements, [&](std::int64_t begin, std::int64_t end) {
    if (search(begin, end) != end) failed = true;
  });
  // Another thread may have written to the input since, so the second search can find nothing.
  if (const std::int64_t first = failed ? search(0, values.size()) : values.size(); first != values.size())
    throw_out_of_range(range, Scalar::load(values.dtype, element_at(values, first)));
  *static_cast<bool*>(call.output().data) = true;
}

}  // namespace tenslet::detail
