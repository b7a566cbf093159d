#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/products/prepacked/prepacked_microkernels.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/convolution_attributes.h"

namespace tenslet::detail {

/// A batch of images with contiguous channels: a tensor where it lies, or else a copy.
class ChannelsLast {
 public:
  /// Zero pixels before and after each line.
  struct Margins {
    std::int64_t before = 0;
    std::int64_t after = 0;
  };

  /// With `joins_pixels`, the pixels of a line follow each other without gaps, between the margins.
  ChannelsLast(const RawTensor& images, const KernelContext& context, bool joins_pixels, Margins margins);
  ChannelsLast(const RawTensor& images, const KernelContext& context) : ChannelsLast(images, context, false, {0, 0}) {}

  /// Its lines include the margins.
  const RawTensor& raw() const { return raw_; }

 private:
  bool is_copy_;
  RawTensor raw_;
  Scratch memory_;
};

/// Where each pixel of a convolution's result finds the pixels under the taps. Those in the padding are a row of zeros.
class PatchTable {
 public:
  /// One spatial axis, or the batch.
  struct Axis {
    std::int64_t source_extent = 1;
    std::int64_t source_stride = 0;
    std::int64_t result_extent = 1;
    std::int64_t taps = 1;
    std::int64_t step = 1;
    std::int64_t dilation = 1;
    std::int64_t padding = 0;
  };

  using Axes = std::array<Axis, 4>;

  /// The axes of a kernel with one tap, which reads each pixel in turn.
  static Axes pixels_of(const TensorSpec& images);

  /// A segment is `length` floats long, and there is one for each of `groups` in a pixel.
  PatchTable(const float* source, const Axes& axes, std::int64_t length, std::int64_t groups,
             const KernelContext& context);

  std::int64_t pixels() const { return pixels_; }
  std::int64_t segments() const { return segments_; }
  std::int64_t length() const { return length_; }
  /// The memory that `list` needs, in whole cache lines.
  std::int64_t bytes(std::int64_t count) const;

  /// The patches of `count` pixels.
  SegmentedRows list(std::int64_t first, std::int64_t count, std::byte* memory) const;

 private:
  /// Lists pixels of one line.
  void list_run(const std::array<std::int64_t, 4>& position, std::int64_t count, const float** starts,
                std::int64_t stride) const;

  const float* source_;
  Axes axes_;
  std::int64_t length_;
  std::int64_t pixels_ = 1;
  std::int64_t segments_ = 1;
  /// The segments of all groups, if any tap falls in the padding.
  std::int64_t zero_bytes_;
  Scratch zeros_;
};

}  // namespace tenslet::detail
