#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/products/prepacked/prepacked_microkernels.h"
#include "layout/windows.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// A float32 batch of images with contiguous channels: the tensor itself if it has them, or else a copy.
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

/// Builds the indirection buffer of a convolution: for each output pixel and tap, a pointer to the input pixel's
/// channels. Taps in the padding point to a row of zeros. Unlike im2col, this copies no input.
class PatchTable {
 public:
  /// The batch, and then depth, height and width.
  using Axes = std::array<SlidingWindow, 4>;

  /// The windows of a 1 by 1 convolution, which reads each pixel in turn.
  static Axes pixels_of(const TensorSpec& images);

  /// Each pointer leads to `groups` consecutive segments of `length` floats, one for each group of the convolution.
  PatchTable(const float* source, const Axes& axes, std::int64_t length, std::int64_t groups,
             const KernelContext& context);

  std::int64_t pixels() const { return pixels_; }
  std::int64_t segments() const { return segments_; }
  std::int64_t length() const { return length_; }
  /// The memory that `list` needs, in whole cache lines.
  std::int64_t bytes(std::int64_t count) const;

  /// Writes the indirection buffer of `count` output pixels, from `first` on, to `memory`.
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
  /// The size of the row of zeros, or 0 if no tap falls in the padding.
  std::int64_t zero_bytes_;
  Scratch zeros_;
};

}  // namespace tenslet::detail
