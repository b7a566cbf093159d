#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/normalize/normalize_simd.h"
#include "base/dtype_dispatch.h"
#include "layout/shape.h"
#include "layout/view_algebra.h"

// How tensors of any layout and floating dtype become tiles with contiguous rows.

namespace tenslet::detail::normalization {

/// The elements of a tile, which is also the least that is worth handing to another thread.
inline constexpr std::int64_t tile_elements = 16384;

/// An order of a tensor's axes, and the `[layers, rows, columns]` that it is reshaped to in that order.
struct Arrangement {
  Axes order;
  Shape shape;
};

/// The axes from `begin` to `end`, from the slowest in memory to the fastest.
inline Axes by_falling_stride(const Strides& strides, std::size_t begin, std::size_t end) {
  Axes axes;
  for (std::size_t axis = begin; axis < end; ++axis) {
    const auto is_faster = [&](std::int64_t other) { return strides[static_cast<std::size_t>(other)] < strides[axis]; };
    axes.insert(std::ranges::find_if(axes, is_faster), static_cast<std::int64_t>(axis));
  }
  return axes;
}

/// A tensor as a stack of matrices: a view if strides can express that, and otherwise a working copy.
class Stack {
 public:
  /// Copies the elements in only if `load` is set.
  Stack(const RawTensor& tensor, const Arrangement& arrangement, const KernelContext& context, bool load = true) {
    const ViewLayout layout = permuted("normalization", tensor, arrangement.order);
    ordered_ = {{tensor.dtype, layout.shape, layout.strides}, tensor.data};
    if (reshape_strides(ordered_, arrangement.shape, strides_)) return;
    copy_.emplace(ordered_, computed_dtype(tensor.dtype), context, load);
    strides_ = row_major_strides(arrangement.shape);
  }

  Plane layer(std::int64_t index) const {
    const RawTensor& source = copy_ ? copy_->raw() : ordered_;
    return {element_at(source, index * strides_[0]), source.dtype, strides_[1], strides_[2]};
  }

  /// Copies the elements back, if this is a copy.
  void store(const KernelContext& context) const {
    if (copy_) copy_->store(context);
  }

 private:
  RawTensor ordered_;
  Strides strides_;
  std::optional<RowMajor> copy_;
};

/// The operands of a pass. The last two may be null.
struct Operands {
  const Stack* x;
  const Stack* grad;
  const Stack* result;
};

struct Block {
  std::int64_t layer;
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// Hands out tiles of up to `capacity` elements, in place or through buffers, which it allocates when it first needs
/// them. Each thread has its own.
template <class T>
class Stager {
 public:
  Stager(const Operands& operands, std::int64_t capacity) : operands_(operands), capacity_(capacity) {}

  /// Calls `body(tile)`, and stores the tile's result.
  template <class Body>
  void run(const Block& block, const Body& body) {
    const Rows<T> x = rows_of(operands_.x, block, 0, true);
    const Rows<T> grad = rows_of(operands_.grad, block, 1, true);
    const Rows<T> result = rows_of(operands_.result, block, 2, false);
    body(Tile<T>{block.rows, block.columns, {x.data, x.stride}, {grad.data, grad.stride}, result});
    if (buffers_[2]) copy_plane(plane_of(*operands_.result, block), buffer(2, block), block.rows, block.columns);
  }

 private:
  static Plane plane_of(const Stack& stack, const Block& block) {
    return stack.layer(block.layer).at(block.row, block.column);
  }

  Plane buffer(std::size_t slot, const Block& block) {
    if (!buffers_[slot]) buffers_[slot].emplace(capacity_ * std::int64_t{sizeof(T)});
    return {buffers_[slot]->data(), dtype_of<T>, block.columns};
  }

  Rows<T> rows_of(const Stack* stack, const Block& block, std::size_t slot, bool load) {
    if (stack == nullptr) return {};
    Plane plane = plane_of(*stack, block);
    if (buffers_[slot] || !plane.has_rows_of(dtype_of<T>, block.columns)) {
      const Plane staged = buffer(slot, block);
      if (load) copy_plane(staged, plane, block.rows, block.columns);
      plane = staged;
    }
    return {reinterpret_cast<T*>(plane.data), plane.row_stride};
  }

  Operands operands_;
  std::int64_t capacity_;
  std::optional<Scratch> buffers_[3];
};

/// Uninitialised working memory for `count` numbers.
template <class T>
class Numbers {
 public:
  explicit Numbers(std::int64_t count) : memory_(count * std::int64_t{sizeof(T)}) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  T& operator[](std::int64_t index) const { return data()[index]; }

 private:
  Scratch memory_;
};

/// The elements of an optional input in row-major order, or `count` times `otherwise`.
template <class T>
class Parameter {
 public:
  Parameter(const KernelCall& call, bool present, std::size_t input, std::int64_t count, T otherwise)
      : filled_(present ? 0 : count), data_(filled_.data()) {
    if (present) {
      data_ = static_cast<const T*>(given_.emplace(call.input(input), dtype_of<T>, call.context()).raw().data);
    } else {
      std::fill_n(filled_.data(), count, otherwise);
    }
  }

  const T* data() const { return data_; }
  T operator[](std::int64_t index) const { return data_[index]; }

 private:
  Numbers<T> filled_;
  std::optional<RowMajor> given_;
  const T* data_;
};

/// For an input with no elements: a backward op's gradients of the weight and of the bias are zeros.
inline void clear_parameter_grads(const KernelCall& call) {
  fill_tensor(call.output(1), 0, call.context());
  fill_tensor(call.output(2), 0, call.context());
}

}  // namespace tenslet::detail::normalization
