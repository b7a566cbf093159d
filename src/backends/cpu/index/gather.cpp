// The kernels of gather, scatter and scatter_add. Each checks its indices, and then runs one loop nest over the
// selected elements, in the source's memory order. The innermost loop copies or adds a slice: the run of elements, such
// as an embedding's row, that one index selects.

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/index/check_range.h"
#include "backends/cpu/index/positions.h"
#include "backends/cpu/kernel_list.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "layout/loop.h"
#include "layout/overlap.h"

namespace tenslet::detail {
namespace {

enum class Action : std::uint8_t { read, store, add };

/// The operands of the loop. The first has no memory, and only orders the axes.
constexpr std::size_t source_operand = 1;
constexpr std::size_t position_operand = 2;
constexpr std::size_t value_operand = 3;

/// The least that is worth handing to another thread.
constexpr std::int64_t grain_elements = 8192;
/// A slice of this many elements is worth a call to memcpy or to a row kernel.
constexpr std::int64_t long_slice = 16;
/// The rows in one block of a loop interchange; see `run_short`.
constexpr std::int64_t turned_rows = 128;
/// The hardware prefetcher cannot predict the next slice, so the start of the one this far ahead is prefetched.
constexpr std::int64_t slices_ahead = 8;
constexpr std::int64_t prefetched_bytes = 512;

/// The two loops around a slice. Their strides for the source and the values count bytes, as the scale's does.
struct Block {
  std::byte* source;
  const std::int64_t* positions;
  std::byte* values;
  LoopAxis rows;
  LoopAxis walk;
  PositionScale scale;
  /// Long slices are visited only at positions in this range.
  std::int64_t first_position;
  std::int64_t end_position;
};

/// Calls `act(slice of the source, slice of the values)`.
template <bool is_long, class Act>
void visit(const Block block, std::int64_t slice_bytes, Act act) {
  const std::int64_t step = block.walk.stride[position_operand];
  for (std::int64_t row = 0; row < block.rows.extent; ++row) {
    std::byte* const source = block.source + row * block.rows.stride[source_operand];
    std::byte* const values = block.values + row * block.rows.stride[value_operand];
    const std::int64_t* const positions = block.positions + row * block.rows.stride[position_operand];
    const auto is_visited = [&](std::int64_t position) {
      return position >= block.first_position && position < block.end_position;
    };
    const auto slice_at = [&](std::int64_t index, std::int64_t position) {
      return source + (index * block.walk.stride[source_operand] + position * block.scale.stride);
    };
#pragma GCC unroll 2
    for (std::int64_t index = 0; index < block.walk.extent; ++index) {
      const std::int64_t position = block.scale.normalized(positions[index * step]);
      if constexpr (is_long) {
        const std::int64_t next = std::min(index + slices_ahead, block.walk.extent - 1);
        if (const std::int64_t coming = block.scale.normalized(positions[next * step]); is_visited(coming)) {
          for (std::int64_t byte = 0; byte < std::min(slice_bytes, prefetched_bytes); byte += 64)
            __builtin_prefetch(slice_at(next, coming) + byte);
        }
        if (!is_visited(position)) continue;
      }
      act(slice_at(index, position), values + index * block.walk.stride[value_operand]);
    }
  }
}

template <Action action, std::size_t bytes>
void move_fixed(const Block& block) {
  visit<false>(block, 0, [](std::byte* source, std::byte* value) {
    action == Action::read ? std::memcpy(value, source, bytes) : std::memcpy(source, value, bytes);
  });
}

template <class T>
void add_elements(const Block& block) {
  visit<false>(block, 0, [](std::byte* total, const std::byte* value) {
    if constexpr (std::is_same_v<T, bool>) {
      *total = static_cast<std::byte>((*total | *value) != std::byte{0});
    } else {
      *reinterpret_cast<T*>(total) = static_cast<T>(*reinterpret_cast<T*>(total) + *reinterpret_cast<const T*>(value));
    }
  });
}

using BlockFunction = void (*)(const Block& block);

/// The code for slices of a size that is common enough to have its own, as every single element's is; otherwise null.
template <Action action>
BlockFunction find_short_action(DType dtype, std::int64_t count) {
  if constexpr (action == Action::add) {
    if (count > 1) return nullptr;
    // Signed sums wrap to the same bits as unsigned ones.
    if (is_integer(dtype)) return visit_size(itemsize(dtype), []<class T>() { return &add_elements<T>; });
    if (is_complex(dtype))
      return dtype == DType::complex64 ? add_elements<std::complex<float>> : add_elements<std::complex<double>>;
    if (is_floating(dtype)) return dtype == DType::float32 ? add_elements<float> : add_elements<double>;
    return add_elements<bool>;
  } else {
    switch (count * itemsize(dtype)) {
      case 1: return move_fixed<action, 1>;
      case 2: return move_fixed<action, 2>;
      case 3: return move_fixed<action, 3>;
      case 4: return move_fixed<action, 4>;
      case 8: return move_fixed<action, 8>;
      case 12: return move_fixed<action, 12>;
      case 16: return move_fixed<action, 16>;
      case 32: return move_fixed<action, 32>;
      default: return nullptr;
    }
  }
}

template <Action action>
class Walk {
 public:
  /// The source and the values have one dtype, and the values broadcast to the selection.
  Walk(const RawTensor& source, const RawTensor& values, const CheckedPositions& positions, const Selection& selection)
      : source_(source), values_(values), positions_(positions) {
    const RawTensor order{{source.dtype, selection.shape, selection.dense_strides}};
    const RawTensor steps{{source.dtype, selection.shape, selection.source_strides}};
    axes_ = broadcast_loop(selection.shape, std::array{&order, &steps, &positions.raw(), &values}).axes;
    sort_and_merge(axes_);
    if (!axes_.empty() && is_slice(axes_[0])) {
      slice_ = axes_[0];
      axes_.erase(axes_.begin());
    }
    if (axes_.size() < 2) axes_.resize(2);
    if (is_contiguous(slice_) || slice_.extent == 1)
      short_action_ = find_short_action<action>(source.dtype, slice_.extent);
    if (action == Action::add && short_action_ == nullptr) add_ = &find_row_kernel("add", source.dtype);
  }

  /// One axis is split between threads. Indices may repeat, so a write cannot split them without a race: it splits an
  /// axis of the source or else, with long slices, the range of positions. Each element then gets its values in order.
  void run(const KernelContext& context) const {
    const std::int64_t elements = point_count(axes_) * slice_.extent;
    const std::int64_t extent = positions_.scale().extent;
    std::size_t shared = axes_.size();
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      const bool is_free = action == Action::read || axes_[axis].stride[source_operand] != 0;
      if (is_free && axes_[axis].extent > 1 &&
          (shared == axes_.size() || axes_[axis].extent >= 2 * context.thread_count()))
        shared = axis;
    }
    if (shared < axes_.size()) {
      const LoopAxis& axis = axes_[shared];
      // Pieces of the innermost axis are kept long, so that they share few cache lines.
      const std::int64_t grain = std::max<std::int64_t>(divide_up(grain_elements, elements / axis.extent),
                                                        shared == 0 ? divide_up(256, slice_.extent) : 1);
      return context.parallel_for(axis.extent, grain, [&](std::int64_t begin, std::int64_t end) {
        LoopAxes part = axes_;
        part[shared].extent = end - begin;
        PerOperand offset = axis.stride;
        for (std::int64_t& steps : offset) steps *= begin;
        run_part(part, offset, 0, extent);
      });
    }
    const std::int64_t parts =
        short_action_ != nullptr ? 1 : std::clamp<std::int64_t>(elements / grain_elements, 1, context.thread_count());
    const std::int64_t width = divide_up(extent, parts);
    context.parallel_for(
        parts, 1, [&](std::int64_t begin, std::int64_t end) { run_part(axes_, {}, begin * width, end * width); });
  }

 private:
  static bool is_contiguous(const LoopAxis& axis) {
    return axis.stride[source_operand] == 1 && axis.stride[value_operand] == 1;
  }

  /// Whether an axis is better taken whole, as part of what each index selects.
  bool is_slice(const LoopAxis& axis) const {
    if (axis.stride[position_operand] != 0 || axis.stride[source_operand] == 0) return false;
    if (action == Action::add) return is_contiguous(axis) && axis.extent >= long_slice;
    return is_contiguous(axis) || axis.extent >= long_slice;
  }

  void run_part(const LoopAxes& axes, const PerOperand& offset, std::int64_t first_position,
                std::int64_t end_position) const {
    const std::int64_t size = itemsize(source_.dtype);
    const auto in_bytes = [size](LoopAxis axis) {
      axis.stride[source_operand] *= size;
      axis.stride[value_operand] *= size;
      return axis;
    };
    Odometer outer({axes.begin() + 2, axes.end()});
    do {
      const auto at = [&](std::size_t operand) { return offset[operand] + outer.offset(operand); };
      run_block({element_at(source_, positions_.origin() + at(source_operand)),
                 static_cast<const std::int64_t*>(positions_.raw().data) + at(position_operand),
                 element_at(values_, at(value_operand)),
                 in_bytes(axes[1]),
                 in_bytes(axes[0]),
                 {positions_.scale().extent, positions_.scale().stride * size},
                 first_position,
                 end_position});
    } while (outer.advance());
  }

  /// If the inner loop is short, as over a pixel's channels, the two loops are interchanged, in blocks that fit the
  /// cache.
  void run_short(Block block) const {
    const LoopAxis rows = block.rows;
    const bool may_reorder =
        action == Action::read || rows.stride[source_operand] != 0 || block.walk.stride[source_operand] != 0;
    if (block.walk.extent >= 8 || rows.extent < 8 || !may_reorder) return short_action_(block);
    std::swap(block.rows, block.walk);
    for (std::int64_t row = 0; row < rows.extent; row += turned_rows) {
      Block part = block;
      part.walk.extent = std::min(turned_rows, rows.extent - row);
      part.source += row * rows.stride[source_operand];
      part.positions += row * rows.stride[position_operand];
      part.values += row * rows.stride[value_operand];
      short_action_(part);
    }
  }

  void run_block(const Block& block) const {
    if (short_action_ != nullptr) return run_short(block);
    const std::int64_t bytes = slice_.extent * itemsize(source_.dtype);
    if constexpr (action == Action::add) {
      visit<true>(block, bytes, [this](std::byte* total, const std::byte* value) {
        add_->function(total, std::array<const void*, 2>{total, value}.data(), slice_.extent, 0);
      });
    } else if (is_contiguous(slice_)) {
      visit<true>(block, bytes, [size = static_cast<std::size_t>(bytes)](std::byte* source, std::byte* value) {
        action == Action::read ? std::memcpy(value, source, size) : std::memcpy(source, value, size);
      });
    } else {
      visit<true>(block, 1, [this](std::byte* source, std::byte* value) {
        const Plane selected{source, source_.dtype, 0, slice_.stride[source_operand]};
        const Plane given{value, source_.dtype, 0, slice_.stride[value_operand]};
        action == Action::read ? copy_plane(given, selected, 1, slice_.extent)
                               : copy_plane(selected, given, 1, slice_.extent);
      });
    }
  }

  const RawTensor& source_;
  const RawTensor& values_;
  const CheckedPositions& positions_;
  LoopAxis slice_;
  /// The rest, from the innermost out; at least two.
  LoopAxes axes_;
  BlockFunction short_action_ = nullptr;
  const RowKernel* add_ = nullptr;
};

void gather_kernel(const KernelCall& call) {
  const Selection selection = select_layout(call, call.input(), 1);
  const CheckedPositions positions(call, call.input(), 1, selection);
  Walk<Action::read>(call.input(), call.output(), positions, selection).run(call.context());
}

/// Fills `target` from the first input, unless it is that input, and then stores or adds the values.
template <Action action>
void update(const KernelCall& call, const RawTensor& target, const RawTensor& values) {
  const Selection selection = select_layout(call, target, 2);
  const CheckedPositions positions(call, target, 2, selection);
  if (!same_elements(target, call.input())) copy_tensor(target, call.input(), call.context());
  if (TensorSpec{.shape = selection.shape}.size() > 0)
    Walk<action>(target, values, positions, selection).run(call.context());
}

void scatter_kernel(const KernelCall& call) { update<Action::store>(call, call.output(), call.input(1)); }

void scatter_add_kernel(const KernelCall& call) {
  if (!is_half_dtype(call.dtype())) return update<Action::add>(call, call.output(), call.input(1));
  const RowMajor totals(call.output(), DType::float32, call.context(), false);
  update<Action::add>(call, totals.raw(), RowMajor(call.input(1), DType::float32, call.context()).raw());
  totals.store(call.context());
}

}  // namespace

void list_simd_gather(KernelList& list) {
  add_kernels(list, "gather", all_dtypes, gather_kernel);
  add_kernels(list, "scatter", all_dtypes, scatter_kernel);
  add_kernels(list, "scatter_add", all_dtypes, scatter_add_kernel);
  add_kernels(list, "check_range", real_dtypes, check_range_kernel);
}

}  // namespace tenslet::detail
