#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/windows.h"
#include "tenslet/dtype.h"

// The loops of pooling and resampling that are compiled for each SIMD target. They run along channels that are
// neighbours in memory, and their callers arrange that.

namespace tenslet::detail::spatial {

/// Part of a volume. Channel `c` at (d, h, w) is element `offset + d * strides[0] + h * strides[1] + w * strides[2] +
/// c`.
struct Block {
  void* data = nullptr;
  std::int64_t offset = 0;
  std::array<std::int64_t, 3> strides = {};
};

struct WindowAxis {
  const Positions* windows = nullptr;
  /// For unpooling: the windows that may hold each element.
  const Positions* covers = nullptr;
  std::int64_t dilation = 1;
  /// What a step along this axis adds to a place in a window.
  std::int64_t place_step = 1;
};

struct PoolTile {
  std::array<WindowAxis, 3> axes;
  /// The part of the result to compute.
  std::array<Positions, 3> box;
  std::int64_t channels = 0;
  Block result;
  Block source;
  Block places;
  /// The places are uint32, rather than uint8.
  bool wide_places = false;
};

using PoolFunction = void (*)(const PoolTile& tile);

/// For lanes of float32, float64, int64 or uint64.
PoolFunction pooling_function(DType lane, bool places);
/// For lanes of float32 or float64.
PoolFunction unpooling_function(DType lane);

/// Some rows of a Taps, applied to a line whose elements are `inner` lanes each.
template <class T>
struct LineTaps {
  const Positions* rows;
  const std::int64_t* starts;
  const T* weights;
  std::int64_t weight_step;
  std::int64_t count;
  /// The position of the line's first element.
  std::int64_t origin;
  std::int64_t inner;
};

template <class T>
struct ResampleFunctions {
  /// Sets `length` elements to the weighted sum of `count` rows, none of which they overlap.
  void (*add_rows)(T* to, const T* const* rows, const T* weights, int count, std::int64_t length);
  void (*resample_line)(T* to, const T* from, const LineTaps<T>& taps);
};

/// For float and double.
template <class T>
const ResampleFunctions<T>& resample_functions();

}  // namespace tenslet::detail::spatial
