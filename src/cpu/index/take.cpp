// Reading slices by index, and adding them back.

#include <algorithm>
#include <cstring>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/integer_math.h"
#include "cpu/copy/copy.h"
#include "cpu/copy/plane.h"
#include "cpu/elementwise/rows.h"
#include "cpu/kernel_list.h"
#include "layout/loop.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// The least that is worth handing to another thread.
constexpr std::int64_t grain_elements = 8192;

/// The indices in row-major order, checked and counted from the front. They are a private copy, so another thread
/// that writes to the original cannot lead a kernel out of bounds.
class Positions {
 public:
  Positions(std::string_view op, const KernelCall& call, std::size_t axis)
      : count_(call.input(1).size()), memory_(call.context().scratch(count_ * 8)) {
    const RawTensor& indices = call.input(1);
    copy_tensor({{DType::int64, indices.shape, row_major_strides(indices.shape)}, memory_.data()}, indices,
                call.context());
    const std::int64_t extent = call.input(0).shape[axis];
    for (std::int64_t& position :
         std::span(reinterpret_cast<std::int64_t*>(memory_.data()), static_cast<std::size_t>(count_))) {
      if (position < 0 && indices.dtype == DType::uint64) {
        fail<IndexError>("{}: index {} is out of range for axis {}, of extent {}", op,
                         static_cast<std::uint64_t>(position), axis, extent);
      }
      position = normalize_index(op, position, axis, extent);
    }
  }

  std::int64_t count() const { return count_; }
  const std::int64_t* data() const { return reinterpret_cast<const std::int64_t*>(memory_.data()); }

 private:
  std::int64_t count_;
  Scratch memory_;
};

/// A range of a tensor's axes, with row-major strides first and the tensor's own second.
LoopAxes axes_between(const RawTensor& tensor, std::size_t begin, std::size_t end) {
  LoopAxes axes;
  std::int64_t dense = 1;
  for (std::size_t axis = end; axis-- > begin; dense *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1) axes.push_back({tensor.shape[axis], {dense, tensor.strides[axis]}});
  }
  sort_and_merge(axes);
  if (axes.empty()) axes.push_back({1, {1, 1}});
  return axes;
}

template <std::size_t bytes>
void gather_fixed(std::byte* to, const std::byte* from, const std::int64_t* positions, std::int64_t count,
                  std::int64_t stride_bytes) {
  for (std::int64_t index = 0; index < count; ++index, to += bytes)
    std::memcpy(to, from + positions[index] * stride_bytes, bytes);
}

/// Gathers contiguous slices. The common small sizes get a copy of known length.
void gather(std::byte* to, const std::byte* from, const std::int64_t* positions, std::int64_t count,
            std::int64_t stride_bytes, std::int64_t bytes) {
  switch (bytes) {
    case 1: return gather_fixed<1>(to, from, positions, count, stride_bytes);
    case 2: return gather_fixed<2>(to, from, positions, count, stride_bytes);
    case 4: return gather_fixed<4>(to, from, positions, count, stride_bytes);
    case 8: return gather_fixed<8>(to, from, positions, count, stride_bytes);
    case 12: return gather_fixed<12>(to, from, positions, count, stride_bytes);
    case 16: return gather_fixed<16>(to, from, positions, count, stride_bytes);
    default: break;
  }
  // The hardware cannot guess the next slice, so the start of one a little ahead is asked for.
  constexpr std::int64_t ahead = 4;
  for (std::int64_t index = 0; index < count; ++index) {
    if (index + ahead < count) __builtin_prefetch(from + positions[index + ahead] * stride_bytes);
    std::memcpy(to + index * bytes, from + positions[index] * stride_bytes, static_cast<std::size_t>(bytes));
  }
}

void take_kernel(const KernelCall& call) {
  const RawTensor& source = call.input(0);
  const std::size_t axis = normalize_axis("take", call.attributes<AxisAttributes>().axis, source.shape.size());
  const Positions positions("take", call, axis);
  const LoopAxes outer = axes_between(source, 0, axis);
  const LoopAxes slice = axes_between(source, axis + 1, source.shape.size());
  const std::int64_t slice_size = point_count(slice);
  const std::int64_t element_bytes = itemsize(source.dtype);
  const std::int64_t stride_bytes = source.strides[axis] * element_bytes;

  call.context().parallel_for(
      point_count(outer) * positions.count(), divide_up(grain_elements, slice_size),
      [&](std::int64_t begin, std::int64_t end) {
        for (Odometer group(outer, begin / positions.count()); begin < end; group.advance()) {
          const std::int64_t first = begin % positions.count();
          const std::int64_t count = std::min(positions.count() - first, end - begin);
          std::byte* const to = element_at(call.output(), begin * slice_size);
          std::byte* const from = element_at(source, group.offset(1));
          if (slice.size() == 1 && slice[0].stride[1] == 1) {
            gather(to, from, positions.data() + first, count, stride_bytes, slice_size * element_bytes);
          } else {
            for (std::int64_t index = 0; index < count; ++index) {
              copy_box(to + index * slice_size * element_bytes, source.dtype,
                       from + positions.data()[first + index] * stride_bytes, source.dtype, slice);
            }
          }
          begin += count;
        }
      });
}

/// Adds `width` elements of each slice of `values` at its position. A few at a time are not worth a call each.
void add_slices(const RowKernel& add, std::byte* totals, const std::byte* values, const Positions& positions,
                std::int64_t slice_size, std::int64_t width) {
  if (width >= 16 || !is_floating(add.dtype)) {
    const std::int64_t slice_bytes = slice_size * itemsize(add.dtype);
    for (std::int64_t index = 0; index < positions.count(); ++index) {
      std::byte* const total = totals + positions.data()[index] * slice_bytes;
      const std::array<const void*, 2> rows{total, values + index * slice_bytes};
      add.function(total, rows.data(), width, 0);
    }
    return;
  }
  const auto add_each = [&]<class T>(T* to, const T* from) {
    for (std::int64_t index = 0; index < positions.count(); ++index) {
      for (std::int64_t element = 0; element < width; ++element)
        to[positions.data()[index] * slice_size + element] += from[index * slice_size + element];
    }
  };
  if (add.dtype == DType::float32)
    return add_each(reinterpret_cast<float*>(totals), reinterpret_cast<const float*>(values));
  add_each(reinterpret_cast<double*>(totals), reinterpret_cast<const double*>(values));
}

/// Threads take different columns of the slices and not different indices, which may repeat.
void index_add_kernel(const KernelCall& call) {
  const KernelContext& context = call.context();
  const Shape& shape = call.output().shape;
  const std::size_t axis = normalize_axis("index_add", call.attributes<AxisAttributes>().axis, shape.size());
  const Positions positions("index_add", call, axis);
  const DType lane = computed_dtype(call.dtype());
  const RowMajor totals(call.output(), lane, context, false);
  const RowMajor values(call.input(2), lane, context);
  copy_tensor(totals.raw(), call.input(0), context);

  const RowKernel& add = find_row_kernel("add", lane);
  const std::int64_t slice_size = totals.raw().strides[axis];
  const std::int64_t groups = positions.count() == 0 ? 0 : call.output().size() / (shape[axis] * slice_size);
  const std::int64_t width =
      std::min(slice_size, groups > 1 ? slice_size : round_up(divide_up(slice_size, context.thread_count()), 32));
  const std::int64_t parts = divide_up(slice_size, width);
  context.parallel_for(groups * parts, divide_up(grain_elements, width * positions.count() + 1),
                       [&](std::int64_t begin, std::int64_t end) {
                         for (std::int64_t task = begin; task < end; ++task) {
                           const std::int64_t group = task / parts;
                           const std::int64_t first = task % parts * width;
                           add_slices(add, element_at(totals.raw(), group * shape[axis] * slice_size + first),
                                      element_at(values.raw(), group * positions.count() * slice_size + first),
                                      positions, slice_size, std::min(width, slice_size - first));
                         }
                       });
  totals.store(context);
}

}  // namespace

void list_simd_take(KernelList& list) {
  add_kernels(list, "take", all_dtypes, take_kernel);
  add_kernels(list, "index_add", all_dtypes, index_add_kernel);
}

}  // namespace tenslet::detail
