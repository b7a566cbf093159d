// Winograd convolution with a pre-transformed weight. For each block of tiles: the input transform, one GEMM at each
// Winograd point, and the output transform with the epilogue, all within the level-2 cache.

#include <algorithm>
#include <atomic>

#include "backends/cpu/products/prepacked/methods.h"
#include "backends/cpu/products/prepacked/pack.h"
#include "backends/cpu/products/prepacked/panels.h"
#include "backends/cpu/products/prepacked/patch_table.h"
#include "backends/cpu/products/prepacked/winograd_tiles.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The level-2 cache that the blocks are sized for.
constexpr std::int64_t cache_bytes = 1 << 20;
/// The fewest tiles in a block that are worth a pass over the weight.
constexpr std::int64_t few_tiles = 24;

/// How the tiles cover the result: in rows and columns, or along the one axis that the kernel has taps on.
struct Tiles {
  Tiles(const TensorSpec& images, const TensorSpec& result, const PackedConvAttributes& attributes,
        const WinogradForm& form)
      : axes(PatchTable::pixels_of(images)), pixels(PatchTable::pixels_of(result)) {
    const std::size_t count = attributes.convolution.stride.size();
    for (std::size_t index = 0; index < count; ++index) {
      const std::size_t slot = axes.size() + index - count;
      SlidingWindow& axis = axes[slot];
      const bool has_taps = attributes.weight_shape[index + 2] > 1;
      axis.taps = has_taps ? form.points() : 1;
      axis.stride = has_taps ? form.outputs : 1;
      axis.output = divide_up(result.shape[index + 2], axis.stride);
      axis.padding = attributes.convolution.padding_before[index];
    }
    if (axes[3].taps > 1) return;
    std::swap(axes[2], axes[3]);
    std::swap(pixels[2], pixels[3]);
  }

  /// The input tiles, described as the patches of a convolution with a tap for each point and a stride of one tile.
  PatchTable::Axes axes;
  /// The result's extents and strides, along the same axes.
  PatchTable::Axes pixels;
};

class WinogradJob {
 public:
  WinogradJob(const KernelCall& call, const RawTensor& images, const WinogradForm& form)
      : attributes_(call.attributes<PackedConvAttributes>()),
        operands_(call, attributes_.epilogue),
        transforms_(find_tile_transforms(form)),
        channels_(attributes_.weight_shape[1]),
        row_length_(round_up(channels_, strip_width)),
        tiles_(images, call.output(), attributes_, form),
        patches_(static_cast<const float*>(images.data), tiles_.axes, channels_, 1, call.context()),
        panels_(call.input(1), attributes_.weight_shape[0]) {
    plan(call.context().thread_count());
  }

  /// Returns false if a tile has met a value that is not finite.
  bool run(const KernelContext& context) const {
    std::atomic<bool> is_finite = true;
    const std::int64_t work = height_ * patches_.segments() * row_length_ * panels_.width() * share_;
    context.parallel_for(blocks_ * shares_, divide_up(panel_grain, work), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t table_bytes = patches_.bytes(height_);
      const Scratch memory = context.scratch(table_bytes + patches_.segments() * (input_stride() + sum_stride()) * 4);
      auto* const points = reinterpret_cast<float*>(memory.data() + table_bytes);
      for (std::int64_t task = begin; task < end; ++task) {
        if (!run_task(task, memory.data(), points, points + patches_.segments() * input_stride())) is_finite = false;
      }
    });
    return is_finite;
  }

 private:
  /// Chooses the blocks. If the weight stays in the cache, blocks are small so as not to evict it. Otherwise they are
  /// as large as fits, so that the weight is read seldom. If there are fewer blocks than threads, the threads split the
  /// panels, and each transforms the input for itself.
  void plan(std::int64_t threads) {
    const std::int64_t tiles = patches_.pixels();
    const bool is_resident = panels_.bytes() <= cache_bytes * 2 / 3;
    const std::int64_t fitting = cache_bytes / (patches_.segments() * (row_length_ + panels_.width()) * 4);
    blocks_ = divide_up(tiles, is_resident ? few_tiles : std::max(fitting, few_tiles));
    if (blocks_ > 1 || is_resident || panels_.count() < threads) blocks_ = round_up(blocks_, threads);
    height_ = divide_up(tiles, blocks_);
    blocks_ = divide_up(tiles, height_);
    share_ = divide_up(panels_.count(), divide_up(threads, blocks_));
    shares_ = divide_up(panels_.count(), share_);
  }

  // The distances between points have one more cache line, so that the points of a tile fall in different sets.
  std::int64_t input_stride() const { return height_ * row_length_ + strip_width; }
  std::int64_t sum_stride() const { return height_ * panels_.width() + strip_width; }

  bool run_task(std::int64_t task, std::byte* table, float* points, float* sums) const {
    const std::int64_t first = task / shares_ * height_;
    const std::int64_t count = std::min(height_, patches_.pixels() - first);
    const SegmentedRows pixels = patches_.list(first, count, table);
    const std::int64_t lead_bytes = 2 * tiles_.axes[3].stride * tiles_.axes[3].input_step * 4;
    for (std::int64_t tile = 0; tile < count; ++tile)
      transforms_.to_points(points + tile * row_length_, input_stride(), pixels.starts + tile, pixels.stride, channels_,
                            lead_bytes);

    auto** const starts = reinterpret_cast<const float**>(table);
    for (std::int64_t tile = 0; tile < count; ++tile) starts[tile] = points + tile * row_length_;
    const std::int64_t begin = task % shares_ * share_;
    const std::int64_t end = std::min(begin + share_, panels_.count());
    bool is_finite = true;
    for (std::int64_t index = begin; index < end; ++index) {
      const WeightPanels::Panel panel = panels_[index];
      const std::int64_t next_strip = panels_[index + 1 < end ? index + 1 : begin].first_strip;
      for (std::int64_t point = 0; point < pixels.segments; ++point) {
        WeightPanels::Place next{panel.first_strip, (point + 1) * channels_};
        if (point + 1 == pixels.segments) next = {next_strip, 0};
        panels_.multiply(
            {starts, count, point * input_stride(), count, 1, channels_}, {panel.first_strip, point * channels_},
            {sums + point * sum_stride(), panels_.width(), round_up(panel.columns, strip_width)}, next, nullptr);
      }
      is_finite &= store(first, count, panel, sums);
    }
    return is_finite;
  }

  bool store(std::int64_t first, std::int64_t count, const WeightPanels::Panel& panel, const float* sums) const {
    const SlidingWindow& down = tiles_.axes[2];
    const SlidingWindow& across = tiles_.axes[3];
    const PatchTable::Axes& pixels = tiles_.pixels;
    std::int64_t column = first % across.output;
    std::int64_t row = first / across.output % down.output;
    std::int64_t image = first / across.output / down.output;
    bool is_finite = true;
    for (std::int64_t tile = 0; tile < count; ++tile) {
      const std::int64_t at = image * pixels[0].input_step + row * down.stride * pixels[2].input_step +
                              column * across.stride * pixels[3].input_step + panel.first_column;
      const ResultTile result{operands_.at(at, pixels[3].input_step, panel.first_column, panel.columns),
                              pixels[2].input_step, std::min(down.stride, pixels[2].input - row * down.stride),
                              std::min(across.stride, pixels[3].input - column * across.stride)};
      is_finite &= transforms_.to_pixels(result, sums + tile * panels_.width(), sum_stride());
      if (++column < across.output) continue;
      column = 0;
      if (++row < down.output) continue;
      row = 0;
      ++image;
    }
    return is_finite;
  }

  const PackedConvAttributes& attributes_;
  PackedOperands operands_;
  TileTransforms transforms_;
  std::int64_t channels_;
  std::int64_t row_length_;
  Tiles tiles_;
  PatchTable patches_;
  WeightPanels panels_;
  /// The tiles in a block, and the panels in a share.
  std::int64_t height_ = 0;
  std::int64_t blocks_ = 0;
  std::int64_t share_ = 0;
  std::int64_t shares_ = 0;
};

}  // namespace

void winograd_conv(const KernelCall& call) {
  const auto& attributes = call.attributes<PackedConvAttributes>();
  const WinogradForm form = *winograd_form(attributes.weight_shape, attributes.method);
  const ChannelsLast images(call.input(0), call.context());
  if (attributes.weight_shape[1] > 0 && WinogradJob(call, images.raw(), form).run(call.context())) return;

  // The transforms mix a tile's pixels, so an infinity or a NaN has spread to outputs that do not depend on it. Recover
  // the filter, and compute the result directly.
  const Shape shape = packed_shape(attributes.weight_shape, 1, ConvMethod::direct);
  const TensorSpec spec{DType::float32, shape, row_major_strides(shape)};
  const Scratch taps = call.context().scratch(spec.size() * 4);
  restore_taps(reinterpret_cast<float*>(taps.data()), call.input(1), form);
  direct_conv(call, {spec, taps.data()});
}

}  // namespace tenslet::detail
