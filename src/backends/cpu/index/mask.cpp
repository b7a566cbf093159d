// Stream compaction for nonzero and masked_select. A first pass counts the true elements in each chunk of the mask,
// which tells each chunk where its results start, so that threads can then fill the chunks in any order.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/kernel_list.h"
#include "base/cached_vector.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/integer_math.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

constexpr std::int64_t chunk_elements = 16384;

struct Chunk {
  const std::uint8_t* mask;
  /// The positions that it covers in the mask, and in the result.
  std::int64_t begin;
  std::int64_t end;
  std::int64_t first_result;
  std::int64_t end_result;
};

template <class Fill>
void for_each_chunk(std::string_view op, const KernelCall& call, const RawTensor& given, Fill fill) {
  const KernelContext& context = call.context();
  const RowMajor dense(given, DType::boolean, context);
  const auto* const mask = static_cast<const std::uint8_t*>(dense.raw().data);
  const std::int64_t size = given.size();
  const std::int64_t chunks = divide_up(size, chunk_elements);
  const auto end_of = [size](std::int64_t chunk) { return std::min(size, (chunk + 1) * chunk_elements); };
  CachedVector<std::int64_t> storage(static_cast<std::size_t>(chunks + 1));
  std::int64_t* const starts = storage.data();
  context.parallel_for(chunks, 8, [&](std::int64_t chunk, std::int64_t end) {
    for (; chunk < end; ++chunk) {
      // A narrow count keeps the vectors full.
      std::uint16_t count = 0;
      for (const std::uint8_t* byte = mask + chunk * chunk_elements; byte != mask + end_of(chunk); ++byte)
        count = static_cast<std::uint16_t>(count + (*byte != 0));
      starts[chunk + 1] = count;
    }
  });
  std::partial_sum(storage.begin(), storage.end(), storage.begin());
  if (const std::int64_t count = call.attributes<CountAttributes>().count; count != storage.back()) {
    fail<ArgumentError>("{}: expected {} true elements in the mask, got {}", op, count, storage.back());
  }
  context.parallel_for(chunks, 1, [&](std::int64_t chunk, std::int64_t end) {
    for (; chunk < end; ++chunk)
      fill(Chunk{mask, chunk * chunk_elements, end_of(chunk), starts[chunk], starts[chunk + 1]});
  });
}

/// Calls `store(result, position)` for every position, and moves on to the next result only after a true one, so that
/// no branch depends on the mask but for skipping eight false elements at once.
template <class Store>
void compact(const Chunk chunk, Store store) {
  std::int64_t result = chunk.first_result;
  std::int64_t position = chunk.begin;
  for (; position + 8 <= chunk.end && result + 8 <= chunk.end_result; position += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, chunk.mask + position, 8);
    if (word == 0) continue;
    // Each byte becomes 0 or 1.
    constexpr std::uint64_t low_bits = 0x7F7F'7F7F'7F7F'7F7F;
    word = ((((word & low_bits) + low_bits) | word) & ~low_bits) >> 7U;
#pragma GCC unroll 8
    for (int lane = 0; lane < 8; ++lane, word >>= 8U) {
      store(result, position + lane);
      result += static_cast<std::uint8_t>(word);
    }
  }
  const std::uint8_t* const end = chunk.mask + chunk.end;
  for (const std::uint8_t* byte = chunk.mask + position; result < chunk.end_result; ++byte) {
    byte = std::find_if(byte, end, [](std::uint8_t value) { return value != 0; });
    if (byte == end) return;
    store(result++, byte - chunk.mask);
  }
}

template <std::size_t bytes>
void select_elements(const KernelCall& call) {
  const RowMajor dense(call.input(0), call.dtype(), call.context());
  auto* const to = static_cast<std::byte*>(call.output().data);
  const auto* const from = static_cast<const std::byte*>(dense.raw().data);
  for_each_chunk("masked_select", call, call.input(1), [=](const Chunk& chunk) {
    compact(chunk, [=](std::int64_t result, std::int64_t position) {
      std::memcpy(to + result * std::int64_t{bytes}, from + position * std::int64_t{bytes}, bytes);
    });
  });
}

void masked_select_kernel(const KernelCall& call) {
  if (call.dtype() == DType::complex128) return select_elements<16>(call);
  visit_size(itemsize(call.dtype()), [&]<class T>() { select_elements<sizeof(T)>(call); });
}

void nonzero_kernel(const KernelCall& call) {
  const Shape& shape = call.input().shape;
  const auto output = [&](std::size_t axis) { return static_cast<std::int64_t*>(call.output(axis).data); };
  for_each_chunk("nonzero", call, call.input(), [&](const Chunk& chunk) {
    compact(chunk,
            [flat = output(shape.size() - 1)](std::int64_t result, std::int64_t position) { flat[result] = position; });
    // Each axis hands its quotient to the one before. The positions rise, so a division is needed only at a new row.
    for (std::size_t axis = shape.size() - 1; axis > 0; --axis) {
      std::int64_t* const columns = output(axis);
      std::int64_t* const rows = output(axis - 1);
      const std::int64_t extent = shape[axis];
      std::int64_t row = 0;
      for (std::int64_t result = chunk.first_result; result < chunk.end_result; ++result) {
        if (columns[result] - row * extent >= extent) row = columns[result] / extent;
        columns[result] -= row * extent;
        rows[result] = row;
      }
    }
  });
}

}  // namespace

void list_simd_mask(KernelList& list) {
  list.push_back({"nonzero", DType::boolean, nonzero_kernel});
  add_kernels(list, "masked_select", all_dtypes, masked_select_kernel);
}

}  // namespace tenslet::detail
