#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/products/conv/conv_microkernels.h"
#include "base/cached_vector.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"

// The two offset tables of the implicit GEMM: where each output pixel's patch starts in the source, and where each
// element lies within a patch. A tap "reaches" a pixel if it reads the source there, and not the padding. Every
// convolution is seen as having three spatial axes.

namespace tenslet::detail {

/// The taps `first`, `first + step` and so on, short of `end`, along one axis.
struct Taps {
  std::int64_t first = 0;
  std::int64_t end = 0;
  std::int64_t step = 1;

  bool has(std::int64_t tap) const { return tap >= first && tap < end && (step == 1 || (tap - first) % step == 0); }
  bool operator==(const Taps&) const = default;
};

/// Output pixels for which the same kernel taps fall inside the input: the interior of all the images, say, or all
/// their top left corners.
struct Region {
  Span pixels;
  std::array<Taps, 3> taps;
};

/// One task's share of the output pixels, listed region by region.
struct Chunk {
  CachedVector<Region> regions;
  /// For each output pixel, the offset of its input patch, and its own offset in the result.
  CachedVector<Offset> sources;
  CachedVector<Offset> results;

  std::int64_t size() const { return regions.back().pixels.end; }
};

/// The part `index` of `parts` nearly equal ones.
Span share_of(std::int64_t extent, std::int64_t parts, std::int64_t index);

/// Appends a span, or lengthens the last one if they touch.
inline void add_span(CachedVector<Span>& spans, Span span) {
  if (!spans.empty() && spans.back().end == span.begin) {
    spans.back().end = span.end;
  } else {
    spans.push_back(span);
  }
}

/// The stride of an axis, in bytes.
Offset byte_stride(const TensorSpec& tensor, std::size_t axis);

/// The offsets of a weight's elements in packing order: by kernel tap, then by each of `channels` indices along `axis`.
CachedVector<Offset> weight_offsets(const TensorSpec& weight, std::size_t axis, std::int64_t channels);

class Patches {
 public:
  /// A transposed convolution of stride `s` is split into `s` phases along each axis (the sub-pixel decomposition).
  /// Each phase is every `s`-th output, and only some of the taps reach it.
  Patches(const ConvAttributes& attributes, const TensorSpec& source, const Shape& weight, const TensorSpec& result,
          bool transposed);

  std::int64_t pixel_count() const { return extents_[0] * extents_[1] * extents_[2] * extents_[3]; }
  std::int64_t tap_count() const { return static_cast<std::int64_t>(taps_.size()); }
  /// Whether every tap reaches every pixel.
  bool is_whole() const;

  bool reaches(std::int64_t tap, const Region& region) const {
    const auto& [depth, row, column] = taps_[static_cast<std::size_t>(tap)];
    return region.taps[2].has(column) && region.taps[1].has(row) && region.taps[0].has(depth);
  }

  /// The first tap that reaches a region, or 0 if none does.
  std::int64_t first_tap(const Region& region) const;

  /// Where a patch's elements lie, in the order of `weight_offsets`.
  CachedVector<Offset> element_offsets(std::int64_t channels) const;

  /// Cuts the result into about `wanted` chunks, by images if there are enough, and returns their number.
  std::int64_t cut(std::int64_t wanted);
  /// Fills `chunk` with the regions and offsets of one of those chunks.
  void list(std::int64_t index, Chunk& chunk) const;

 private:
  /// Evenly spaced positions of the result along one axis, which the same taps reach.
  struct Run {
    std::int64_t first;
    std::int64_t count;
    /// The first one's position in the source, before a tap's shift is added.
    std::int64_t source;
    Taps taps;
  };

  struct Axis {
    CachedVector<Run> runs;
    /// The distances between a run's positions.
    std::int64_t result_step = 1;
    std::int64_t source_step = 1;
    /// For each tap, the distance in the source from a run's position to what the tap reads.
    CachedVector<std::int64_t> shifts;
    std::int64_t source_extent = 1;
    Offset source_stride = 0;
    Offset result_stride = 0;

    void add_runs(Run phase);
    SmallVector<Run, 8> runs_within(Span span) const;
  };

  void list_region(Span images, const std::array<const Run*, 3>& runs, Chunk& chunk) const;

  std::array<Axis, 3> axes_;
  std::array<std::int64_t, 4> extents_{1, 1, 1, 1};
  std::array<std::int64_t, 4> pieces_{1, 1, 1, 1};
  CachedVector<std::array<std::int64_t, 3>> taps_;
  Offset source_image_stride_;
  Offset result_image_stride_;
  Offset channel_stride_;
};

}  // namespace tenslet::detail
