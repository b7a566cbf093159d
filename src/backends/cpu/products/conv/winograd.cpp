#include "backends/cpu/products/conv/winograd.h"

#include <atomic>
#include <cstring>
#include <optional>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/products/conv/operands.h"
#include "backends/cpu/products/conv/patches.h"
#include "backends/cpu/products/conv/sums.h"
#include "backends/cpu/products/conv/winograd_transforms.h"
#include "layout/windows.h"

namespace tenslet::detail {
namespace {

/// With fewer channels the input and output transforms cost more than they save. With fewer tiles, the filter transform
/// does.
constexpr std::int64_t least_channels = 32;
constexpr std::int64_t least_tiles = 128;
/// A panel of weights is not cut along its depth, and has to stay in the level-2 cache.
constexpr std::int64_t most_depth = 1536;
/// The Winograd tiles in a chunk, whose transformed values stay in that cache too.
constexpr std::int64_t chunk_tiles = 128;
/// The gradient's chunks grow with the channels, since each passes over all the sums.
constexpr std::int64_t least_gradient_chunk_tiles = 64;
/// As for the direct gradient, but a share's sums are twice as large.
constexpr std::int64_t least_share_tiles = 256;
constexpr std::int64_t most_share_elements = 1 << 20;

Offset float_bytes(std::int64_t count) { return static_cast<Offset>(count) * sizeof(float); }

/// Scratch memory in the Winograd domain: one matrix of floats for each of the six points. They are padded, so that
/// they fall in different cache sets.
class Points {
 public:
  Points(std::int64_t floats, const KernelContext& context)
      : stride_(round_up(floats, 1024) + 144), memory_(context.scratch(tile_points * stride_ * 4)) {}

  std::byte* at(std::int64_t point, std::int64_t index = 0) const {
    return memory_.data() + float_bytes(point * stride_ + index);
  }

  /// Tiles that are `width` apart, from `index` on.
  Strip strip(std::int64_t index, std::int64_t width) const {
    return {as_offset(at(0, index)), float_bytes(stride_), float_bytes(width)};
  }

 private:
  std::int64_t stride_;
  Scratch memory_;
};

/// The lines (image rows) of the whole batch, numbered consecutively. A chunk is a range of the result's lines.
class Lines {
 public:
  Lines(const RawTensor& source, const RawTensor& result, std::int64_t kernel_height, std::int64_t top,
        std::int64_t left)
      : source_(source),
        result_(result),
        down_{.input = source.shape[2], .taps = kernel_height, .padding = top},
        left_(left) {}

  std::int64_t count() const { return result_.shape[0] * result_.shape[2]; }
  std::int64_t tiles() const { return divide_up(result_.shape[3], tile_pixels); }

  /// The rows of the filter that do not fall in the padding for a line of the result.
  Span taps_of(std::int64_t line) const {
    const Positions taps = down_.taps_inside(line % result_.shape[2]);
    return {taps.first, taps.first + taps.count};
  }

  /// The source's line under the filter's first row, which may be in the padding.
  std::int64_t source_of(std::int64_t line) const {
    return line / result_.shape[2] * source_.shape[2] + down_.position(line % result_.shape[2]);
  }

  Span sources_of(Span chunk) const {
    return {source_of(chunk.begin) + taps_of(chunk.begin).begin, source_of(chunk.end - 1) + taps_of(chunk.end - 1).end};
  }

  /// Applies the input transform to the source's lines that a chunk reads, tile by tile.
  void transform_sources(const WinogradTransforms& transforms, Span sources, const Points& points) const {
    const std::int64_t channels = source_.shape[1];
    for (std::int64_t line = sources.begin; line < sources.end; ++line) {
      transforms.patches_to_points(points.strip((line - sources.begin) * tiles() * channels, channels),
                                   strip_of(source_, line, -left_, 0), tiles(), channels, nullptr);
    }
  }

  /// Appends, for each tile of a line, the offset of its transformed input under the filter's first row.
  void list_patches(std::int64_t line, Span sources, CachedVector<Offset>& offsets) const {
    const std::int64_t first = (source_of(line) - sources.begin) * tiles();
    for (std::int64_t tile = first; tile < first + tiles(); ++tile)
      offsets.push_back(float_bytes(tile * source_.shape[1]));
  }

  /// The offsets within a patch of transformed input, by the filter's row and then by channel.
  CachedVector<Offset> element_offsets() const {
    const std::int64_t channels = source_.shape[1];
    CachedVector<Offset> offsets;
    for (std::int64_t tap = 0; tap < down_.taps; ++tap) {
      for (std::int64_t channel = 0; channel < channels; ++channel)
        offsets.push_back(float_bytes(tap * tiles() * channels + channel));
    }
    return offsets;
  }

  Strip result_strip(std::int64_t line, std::int64_t column) const { return strip_of(result_, line, 0, column); }

 private:
  static Strip strip_of(const RawTensor& image, std::int64_t line, std::int64_t first, std::int64_t column) {
    const std::int64_t start = line / image.shape[2] * image.strides[0] + line % image.shape[2] * image.strides[2];
    const Offset stride = byte_stride(image, 3);
    return {as_offset(element_at(image, start + column)) + static_cast<Offset>(first) * stride, stride,
            tile_pixels * stride, first, image.shape[3]};
  }

  const RawTensor& source_;
  const RawTensor& result_;
  /// The window along the height, and the padding on the left.
  SlidingWindow down_;
  std::int64_t left_;
};

/// Blocks of one panel each.
ColumnBlocks panels_of(const ConvKernels& kernels, std::int64_t columns) { return {kernels, columns, 1, 0, 1}; }

/// The number of chunks of about `tiles` tiles. A chunk has at least four lines, or most of the input that it
/// transforms would be the halo that its neighbours transform too.
std::int64_t count_chunks(const Lines& lines, std::int64_t tiles) {
  return divide_up(lines.count(), std::max<std::int64_t>(divide_up(tiles, lines.tiles()), 4));
}

/// Six GEMMs, one at each Winograd point: the transformed source times the transformed and packed weights.
class Convolution {
 public:
  Convolution(const Lines& lines, const RawTensor& weight, const KernelContext& context)
      : lines_(lines),
        channels_(weight.shape[1]),
        depth_(weight.shape[2] * channels_),
        panels_(panels_of(kernels_, weight.shape[0])),
        weights_(depth_ * panels_.count * panels_.width, context),
        element_offsets_(lines.element_offsets()) {
    const std::int64_t height = weight.shape[2];
    const std::int64_t grain = divide_up(grain_products / 16, channels_ * panels_.width);
    context.parallel_for(panels_.count * height, grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task)
        transform_weights(weight, panels_[task / height], task % height);
    });
  }

  bool run(Span chunk, const float* bias, const KernelContext& context) const {
    const Span sources = lines_.sources_of(chunk);
    const std::int64_t tiles = lines_.tiles();
    const Points patches(sources.size() * tiles * channels_, context);
    const Points sums(chunk.size() * tiles * panels_.width, context);
    lines_.transform_sources(transforms_, sources, patches);
    const CachedVector<Band> bands = bands_of(chunk, sources);

    bool is_finite = true;
    for (std::int64_t panel = 0; panel < panels_.count; ++panel) {
      const Span columns = panels_[panel];
      const std::int64_t width = round_up(columns.size(), kernels_.vector_lanes);
      for (std::int64_t point = 0; point < tile_points; ++point) {
        for (const Band& band : bands) {
          const Span depth{band.taps.begin * channels_, band.taps.end * channels_};
          Lookahead none;
          kernels_.multiply({.a = {as_offset(patches.at(point)), band.patches.data()},
                             .a_depth = element_offsets_.data(),
                             .spans = {&depth, 1},
                             .c = {as_offset(sums.at(point)), band.sums.data()},
                             .rows = std::ssize(band.patches),
                             .columns = width,
                             .accumulate = false,
                             .bias = nullptr},
                            {weights_.at(point, columns.begin * depth_), depth_, width}, none);
        }
      }
      for (std::int64_t line = chunk.begin; line < chunk.end; ++line) {
        is_finite &=
            transforms_.points_to_results(lines_.result_strip(line, columns.begin),
                                          sums.strip((line - chunk.begin) * tiles * panels_.width, panels_.width),
                                          tiles, columns.size(), bias == nullptr ? nullptr : bias + columns.begin);
      }
    }
    return is_finite;
  }

 private:
  /// The tiles for which the same rows of the filter fall in the padding.
  struct Band {
    Span taps;
    CachedVector<Offset> patches = {};
    CachedVector<Offset> sums = {};
  };

  void transform_weights(const RawTensor& weight, Span columns, std::int64_t tap) const {
    const std::int64_t width = round_up(columns.size(), kernels_.vector_lanes);
    const std::int64_t first = columns.begin * depth_ + tap * channels_ * width;
    for (std::int64_t point = 0; width != columns.size() && point < tile_points; ++point)
      std::memset(weights_.at(point, first), 0, float_bytes(channels_ * width));
    const Strip taps{as_offset(element_at(weight, columns.begin + tap * weight.strides[2])), byte_stride(weight, 3),
                     byte_stride(weight, 1)};
    transforms_.taps_to_points(weights_.strip(first, width), taps, channels_, columns.size(), nullptr);
  }

  CachedVector<Band> bands_of(Span chunk, Span sources) const {
    CachedVector<Band> bands;
    for (std::int64_t line = chunk.begin; line < chunk.end; ++line) {
      const Span taps = lines_.taps_of(line);
      const auto found = std::ranges::find(bands, taps, &Band::taps);
      Band& band = found == bands.end() ? bands.emplace_back(Band{taps}) : *found;
      lines_.list_patches(line, sources, band.patches);
      const std::int64_t first = (line - chunk.begin) * lines_.tiles();
      for (std::int64_t tile = first; tile < first + lines_.tiles(); ++tile)
        band.sums.push_back(float_bytes(tile * panels_.width));
    }
    return bands;
  }

  ConvKernels kernels_ = find_conv_kernels(DType::float32);
  WinogradTransforms transforms_ = find_winograd_transforms();
  const Lines& lines_;
  std::int64_t channels_;
  std::int64_t depth_;
  ColumnBlocks panels_;
  Points weights_;
  CachedVector<Offset> element_offsets_;
};

/// Six GEMMs, one at each Winograd point: the transformed input, transposed, times the transformed and packed gradient.
class WeightGradient {
 public:
  WeightGradient(const Lines& lines, const Shape& weight)
      : lines_(lines),
        channels_(weight[1]),
        height_(weight[2]),
        panels_(panels_of(kernels_, weight[0])),
        element_offsets_(lines.element_offsets()) {
    for (std::int64_t row = 0; row < height_ * channels_; ++row) sum_offsets_.push_back(float_bytes(row * row_width()));
  }

  /// The sums are laid out as [point, filter row, input channel, output channel], with the last padded to whole
  /// vectors.
  std::int64_t row_width() const { return round_up(panels_.columns, kernels_.vector_lanes); }
  std::int64_t point_size() const { return height_ * channels_ * row_width(); }

  /// Adds one chunk's terms to the sums at some of the six points. `bias`, the sum for the bias's gradient, may be
  /// null.
  void run(Span chunk, Span points, std::byte* sums, std::byte* bias, bool accumulate,
           const KernelContext& context) const {
    const Span sources = lines_.sources_of(chunk);
    const std::int64_t tiles = lines_.tiles();
    const Points patches(sources.size() * tiles * channels_, context);
    const Points grads(chunk.size() * tiles * panels_.width, context);
    lines_.transform_sources(transforms_, sources, patches);
    CachedVector<Offset> depth;
    CachedVector<CachedVector<Span>> spans(static_cast<std::size_t>(height_));
    for (std::int64_t line = chunk.begin; line < chunk.end; ++line) {
      const Span taps = lines_.taps_of(line);
      for (std::int64_t tap = taps.begin; tap < taps.end; ++tap)
        add_span(spans[static_cast<std::size_t>(tap)], {std::ssize(depth), std::ssize(depth) + tiles});
      lines_.list_patches(line, sources, depth);
    }

    for (std::int64_t panel = 0; panel < panels_.count; ++panel) {
      const Span columns = panels_[panel];
      const std::int64_t width = round_up(columns.size(), kernels_.vector_lanes);
      transform_grads(chunk, columns, width, grads, bias);
      for (std::int64_t point = points.begin; point < points.end; ++point) {
        for (std::int64_t tap = 0; tap < height_; ++tap) {
          Lookahead none;
          kernels_.multiply({.a = {as_offset(patches.at(point)), element_offsets_.data() + tap * channels_},
                             .a_depth = depth.data(),
                             .spans = spans[static_cast<std::size_t>(tap)],
                             .c = {as_offset(sums) + float_bytes(point * point_size() + columns.begin),
                                   sum_offsets_.data() + tap * channels_},
                             .rows = channels_,
                             .columns = width,
                             .accumulate = accumulate,
                             .bias = nullptr},
                            {grads.at(point), std::ssize(depth), width}, none);
        }
      }
    }
  }

  bool finish(const RawTensor& weight, const std::byte* sums, std::int64_t tap) const {
    const Strip taps{as_offset(element_at(weight, tap * weight.strides[2])), byte_stride(weight, 3),
                     byte_stride(weight, 1)};
    const Strip points{as_offset(sums) + float_bytes(tap * channels_ * row_width()), float_bytes(point_size()),
                       float_bytes(row_width())};
    return transforms_.points_to_taps(taps, points, channels_, panels_.columns, nullptr);
  }

 private:
  void transform_grads(Span chunk, Span columns, std::int64_t width, const Points& grads, std::byte* bias) const {
    const std::int64_t line_size = lines_.tiles() * width;
    for (std::int64_t point = 0; width != columns.size() && point < tile_points; ++point)
      std::memset(grads.at(point), 0, float_bytes(chunk.size() * line_size));
    CachedVector<Offset> pixels;
    for (std::int64_t line = chunk.begin; line < chunk.end; ++line) {
      const Strip strip = lines_.result_strip(line, columns.begin);
      transforms_.results_to_points(grads.strip((line - chunk.begin) * line_size, width), strip, lines_.tiles(),
                                    columns.size(), nullptr);
      for (std::int64_t pixel = 0; bias != nullptr && pixel < strip.extent; ++pixel)
        pixels.push_back(strip.origin + static_cast<Offset>(pixel) * strip.row_stride);
    }
    if (bias != nullptr)
      kernels_.add_rows(bias + float_bytes(columns.begin), {0, pixels.data()}, std::ssize(pixels), columns.size());
  }

  ConvKernels kernels_ = find_conv_kernels(DType::float32);
  WinogradTransforms transforms_ = find_winograd_transforms();
  const Lines& lines_;
  std::int64_t channels_;
  std::int64_t height_;
  ColumnBlocks panels_;
  CachedVector<Offset> element_offsets_;
  CachedVector<Offset> sum_offsets_;
};

/// The weight of the convolution that equals a transposed one.
RawTensor mirrored(RawTensor weight) {
  std::swap(weight.shape[0], weight.shape[1]);
  std::swap(weight.strides[0], weight.strides[1]);
  for (const std::size_t axis : {2U, 3U}) {
    weight.data = element_at(weight, (weight.shape[axis] - 1) * weight.strides[axis]);
    weight.strides[axis] = -weight.strides[axis];
  }
  return weight;
}

}  // namespace

bool suits_winograd(const ConvAttributes& attributes, const Shape& weight, const Shape& result, DType lane) {
  const Shape ones{1, 1};
  if (lane != DType::float32 || attributes.stride != ones || attributes.dilation != ones || attributes.groups != 1)
    return false;
  const auto [fewest, most] = std::minmax(weight[0], weight[1]);
  if (weight[3] != 3 || weight[2] < 2 || fewest < least_channels || most > most_depth / weight[2]) return false;
  // Every line has to be reached by a tap, in both directions.
  for (const std::int64_t padding : {attributes.padding_before[0], attributes.padding_after[0]}) {
    if (padding < 0 || padding >= weight[2]) return false;
  }
  // A line's last tile may be nearly empty, and at least a third of the multiplications should still be saved.
  const std::int64_t tiles = divide_up(result[3], tile_pixels);
  return tiles * tile_points <= 2 * result[3] &&
         result[0] * result[2] * tiles >= std::max<std::int64_t>(least_tiles, most);
}

bool convolve_by_winograd(const ConvAttributes& attributes, bool transposed, const RawTensor& source,
                          const RawTensor& weight, const std::byte* bias, const RawTensor& result,
                          const KernelContext& context) {
  const auto padding = [&](std::size_t axis) {
    return transposed ? weight.shape[axis + 2] - 1 - attributes.padding_before[axis] : attributes.padding_before[axis];
  };
  const Lines lines(source, result, weight.shape[2], padding(0), padding(1));
  const Convolution convolution(lines, transposed ? mirrored(weight) : weight, context);
  const std::int64_t chunks =
      std::min(lines.count(), balance(count_chunks(lines, chunk_tiles), 1, context.thread_count()));
  std::atomic<bool> is_finite = true;
  context.parallel_for(chunks, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      if (!convolution.run(share_of(lines.count(), chunks, chunk), reinterpret_cast<const float*>(bias), context))
        is_finite = false;
    }
  });
  return is_finite;
}

bool weight_gradient_by_winograd(const ConvAttributes& attributes, const RawTensor& input, const RawTensor& grad,
                                 const RawTensor& weight, const RawTensor* bias, const KernelContext& context) {
  const Lines lines(input, grad, weight.shape[2], attributes.padding_before[0], attributes.padding_before[1]);
  const WeightGradient gradient(lines, weight.shape);
  const std::int64_t size = tile_points * gradient.point_size();
  const std::int64_t most_chunks =
      count_chunks(lines, std::max({least_gradient_chunk_tiles, weight.shape[0], weight.shape[1]}));
  const std::int64_t shares = Sums::count_shares(
      std::min({most_chunks, lines.count() * lines.tiles() / least_share_tiles, most_share_elements / size}));
  const std::int64_t chunks = std::min(lines.count(), round_up(most_chunks, shares));
  const Scratch memory = context.scratch(size * 4);
  const RawTensor points{{DType::float32, {size}, {1}}, memory.data()};
  const Sums sums(points, shares, context);
  std::optional<Sums> bias_sums;
  if (bias != nullptr) bias_sums.emplace(*bias, shares, context);

  // Threads beyond the shares divide the points, though each then transforms the whole share.
  const std::int64_t parts = std::min(divide_up(context.thread_count(), shares), tile_points);
  context.parallel_for(shares * parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t share = task / parts;
      const bool sums_bias = bias_sums && task % parts == 0;
      if (sums_bias) bias_sums->clear(share);
      const Span own = share_of(chunks, shares, share);
      for (std::int64_t chunk = own.begin; chunk < own.end; ++chunk) {
        gradient.run(share_of(lines.count(), chunks, chunk), share_of(tile_points, parts, task % parts), sums.of(share),
                     sums_bias ? bias_sums->of(share) : nullptr, chunk > own.begin, context);
      }
    }
  });
  const ConvKernels kernels = find_conv_kernels(DType::float32);
  sums.add_up(kernels, context);
  if (bias_sums) bias_sums->add_up(kernels, context);
  std::atomic<bool> is_finite = true;
  context.parallel_for(weight.shape[2], 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t tap = begin; tap < end; ++tap) {
      if (!gradient.finish(weight, sums.of(0), tap)) is_finite = false;
    }
  });
  return is_finite;
}

}  // namespace tenslet::detail
