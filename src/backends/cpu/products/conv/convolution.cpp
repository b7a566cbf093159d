// A convolution or its transpose as an implicit GEMM: the source's patches, read in place, times packed weights.

#include <cstring>
#include <optional>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/products/conv/conv_kernels.h"
#include "backends/cpu/products/conv/merged_groups.h"
#include "backends/cpu/products/conv/operands.h"
#include "backends/cpu/products/conv/patches.h"
#include "backends/cpu/products/conv/winograd.h"
#include "base/tailoring.h"

namespace tenslet::detail {
namespace {

/// A block of weights is this deep, so that the loads and stores of a tile's sums hardly count.
constexpr std::int64_t block_depth = 640;
/// With few pixels, reading the weights dominates, and blocks that are shallow and wide read them in memory order.
constexpr std::int64_t shallow_depth = 128;
/// A block of weights, and a chunk's part of an image, share the level-2 cache with the next block.
constexpr std::int64_t block_bytes = 256 << 10;
constexpr std::int64_t chunk_bytes = 256 << 10;
/// Each chunk packs the weights anew, which takes about as long as multiplying ten pixels.
constexpr std::int64_t least_chunk_pixels = 256;
constexpr std::int64_t most_chunk_pixels = 1024;
/// Larger weights do not stay in the level-2 cache, so the next block is prefetched.
constexpr std::int64_t cached_weight_bytes = 256 << 10;
constexpr std::int64_t line_bytes = 64;

struct Operands {
  const ConvKernels& kernels;
  const RawTensor& source;
  const RawTensor& weight;
  const std::byte* bias;
  const RawTensor& result;
  std::int64_t groups;
  bool transposed;
};

/// Lists the parts of `depth` whose taps do not fall in the padding for a region, relative to `depth.begin`.
void list_spans(const Patches& patches, const Region& region, Span depth, std::int64_t channels,
                CachedVector<Span>& spans) {
  spans.clear();
  for (std::int64_t tap = depth.begin / channels; tap * channels < depth.end; ++tap) {
    if (!patches.reaches(tap, region)) continue;
    add_span(spans, {std::max(tap * channels, depth.begin) - depth.begin,
                     std::min((tap + 1) * channels, depth.end) - depth.begin});
  }
}

/// A task is a chunk of pixels and a block of one group's columns. Only the blocks of depth decide the order of a sum,
/// so the tasks may suit the thread count.
class Convolution {
 public:
  Convolution(const Operands& operands, Patches& patches, std::int64_t threads)
      : operands_(operands),
        patches_(patches),
        bytes_(itemsize(operands.kernels.lane)),
        channels_(operands.source.shape[1] / operands.groups),
        depth_(patches.tap_count() * channels_),
        column_axis_(operands.transposed ? 1 : 0),
        looks_ahead_(has_contiguous_columns() && operands.weight.size() * bytes_ > cached_weight_bytes),
        block_depth_(balanced_part(
            depth_, looks_ahead_ && patches.pixel_count() < least_chunk_pixels / 2 ? shallow_depth : block_depth,
            few_channels)),
        patch_offsets_(patches.element_offsets(channels_)),
        weight_offsets_(weight_offsets(operands.weight, operands.transposed ? 0 : 1, channels_)),
        blocks_(operands.kernels, operands.result.shape[1] / operands.groups, block_depth_, block_bytes,
                divide_up(threads, wanted_chunks() * operands.groups)),
        chunks_(patches.cut(balance(wanted_chunks(), operands.groups * blocks_.count, threads))) {}

  void run(const KernelContext& context) const {
    const std::int64_t tasks_per_chunk = operands_.groups * blocks_.count;
    const std::int64_t products = divide_up(patches_.pixel_count(), chunks_) * depth_ * blocks_.width;
    context.parallel_for(chunks_ * tasks_per_chunk, divide_up(grain_products, products),
                         [&](std::int64_t begin, std::int64_t end) {
                           const Scratch panels = context.scratch(block_depth_ * blocks_.width * bytes_);
                           Workspace workspace{panels.data()};
                           for (std::int64_t task = begin; task < end; ++task) {
                             if (task == begin || task % tasks_per_chunk == 0)
                               patches_.list(task / tasks_per_chunk, workspace.chunk);
                             run_task(task % tasks_per_chunk, workspace);
                           }
                         });
  }

 private:
  struct Block {
    std::int64_t group;
    Span columns;
    Span depth;
  };

  struct Workspace {
    std::byte* panels;
    /// The number of the block that is in the panels.
    std::int64_t packed = -1;
    Chunk chunk = {};
    CachedVector<Span> spans = {};
    CachedVector<Offset> lines = {};
  };

  std::int64_t wanted_chunks() const {
    const std::int64_t pixel_bytes = std::max(operands_.source.shape[1], operands_.result.shape[1]) * bytes_;
    return divide_up(patches_.pixel_count(),
                     std::clamp<std::int64_t>(chunk_bytes / pixel_bytes, least_chunk_pixels, most_chunk_pixels));
  }

  /// Blocks are numbered by group, then columns, and then depth.
  Block block_at(std::int64_t number) const {
    const std::int64_t layers = divide_up(depth_, block_depth_);
    const std::int64_t first = number % layers * block_depth_;
    return {number / layers / blocks_.count % operands_.groups,
            blocks_[number / layers % blocks_.count],
            {first, std::min(first + block_depth_, depth_)}};
  }

  /// The weight in a block's first column, at a depth of 0.
  std::byte* origin_of(const Block& block) const {
    const RawTensor& weight = operands_.weight;
    return element_at(weight, block.group * (weight.shape[0] / operands_.groups) * weight.strides[0] +
                                  block.columns.begin * weight.strides[column_axis_]);
  }

  bool has_contiguous_columns() const { return runs_along(operands_.weight, operands_.kernels.lane, column_axis_); }

  /// Calls `visit(first, count, offset)` for the part of each tap that is in a block.
  template <class Visit>
  void for_each_tap(Span depth, Visit visit) const {
    for (std::int64_t first = depth.begin, count = 0; first < depth.end; first += count) {
      count = std::min(depth.end - first, channels_ - first % channels_);
      visit(first - depth.begin, count, static_cast<std::int64_t>(weight_offsets_[static_cast<std::size_t>(first)]));
    }
  }

  void pack(const Block& block, const Panels& panels) const {
    const ConvKernels& kernels = operands_.kernels;
    std::byte* const origin = origin_of(block);
    if (has_contiguous_columns())
      return kernels.pack(panels, {as_offset(origin), weight_offsets_.data() + block.depth.begin},
                          block.columns.size());

    for (std::int64_t column = 0; column < block.columns.size(); column += panels.width) {
      const std::int64_t columns = std::min(panels.width, block.columns.size() - column);
      const Plane to{panels.data + column * panels.rows * bytes_, kernels.lane,
                     round_up(columns, kernels.vector_lanes)};
      if (to.row_stride != columns)
        std::memset(to.data, 0, static_cast<std::size_t>(panels.rows * to.row_stride * bytes_));
      for_each_tap(block.depth, [&](std::int64_t first, std::int64_t count, std::int64_t offset) {
        const Plane from{origin + offset, kernels.lane, 1, operands_.weight.strides[column_axis_]};
        copy_plane(to.at(first, 0), from.at(0, column), count, columns);
      });
    }
  }

  /// Lists the cache lines that packing a block reads, for the microkernel to prefetch during the block before.
  Lookahead lines_of(const Block& block, CachedVector<Offset>& lines) const {
    const std::int64_t row_bytes = block.columns.size() * bytes_;
    lines.resize(static_cast<std::size_t>(block_depth_ * (divide_up(row_bytes, line_bytes) + 1)));
    Offset* next = lines.data();
    const Offset origin = as_offset(origin_of(block));
    for (std::int64_t row = block.depth.begin; row < block.depth.end; ++row) {
      const Offset start = origin + weight_offsets_[static_cast<std::size_t>(row)];
      for (std::int64_t byte = 0; byte < row_bytes; byte += line_bytes) *next++ = start + static_cast<Offset>(byte);
    }
    std::fill_n(next, block_depth_, origin);
    return {lines.data(), next};
  }

  void run_task(std::int64_t task, Workspace& workspace) const {
    const Chunk& chunk = workspace.chunk;
    const std::int64_t layers = divide_up(depth_, block_depth_);
    for (std::int64_t number = task * layers; number < (task + 1) * layers; ++number) {
      const Block block = block_at(number);
      const Panels panels{workspace.panels, block.depth.size(), blocks_.panel_width};
      const std::int64_t first_column = block.group * blocks_.columns + block.columns.begin;
      const std::byte* const source =
          element_at(operands_.source, block.group * channels_ * operands_.source.strides[1]);
      Lookahead lookahead;
      for (const Region& region : chunk.regions) {
        // The block with a region's first tap writes the bias, and later ones add.
        const std::int64_t start = patches_.first_tap(region) * channels_;
        if (start >= block.depth.end) continue;
        list_spans(patches_, region, block.depth, channels_, workspace.spans);
        const bool accumulate = start < block.depth.begin;
        if (workspace.spans.empty() && accumulate) continue;
        if (!workspace.spans.empty() && workspace.packed != number) {
          pack(block, panels);
          workspace.packed = number;
          if (looks_ahead_) lookahead = lines_of(block_at(number + 1), workspace.lines);
        }
        operands_.kernels.multiply(
            {.a = {as_offset(source), chunk.sources.data() + region.pixels.begin},
             .a_depth = patch_offsets_.data() + block.depth.begin,
             .spans = workspace.spans,
             .c = {as_offset(element_at(operands_.result, first_column)), chunk.results.data() + region.pixels.begin},
             .rows = region.pixels.size(),
             .columns = block.columns.size(),
             .accumulate = accumulate,
             .bias = operands_.bias == nullptr ? nullptr : operands_.bias + first_column * bytes_},
            panels, lookahead);
      }
    }
  }

  const Operands& operands_;
  const Patches& patches_;
  std::int64_t bytes_;
  /// The source's channels in one group.
  std::int64_t channels_;
  std::int64_t depth_;
  std::size_t column_axis_;
  /// Whether the microkernel prefetches the next block of weights. A packing that transposes does its own prefetching.
  bool looks_ahead_;
  std::int64_t block_depth_;
  CachedVector<Offset> patch_offsets_;
  CachedVector<Offset> weight_offsets_;
  ColumnBlocks blocks_;
  std::int64_t chunks_;
};

void convolve_depthwise(const Operands& operands, Patches& patches, const KernelContext& context) {
  const CachedVector<Offset> patch_offsets = patches.element_offsets(1);
  const CachedVector<Offset> tap_offsets = weight_offsets(operands.weight, 1, 1);
  const std::int64_t size = operands.result.size();
  const std::int64_t wanted = divide_up(size * itemsize(operands.kernels.lane), chunk_bytes / 2);
  const std::int64_t chunks = patches.cut(balance(wanted, 1, context.thread_count()));
  // A depthwise product has a load for each multiplication, which makes it several times as slow.
  const std::int64_t grain = divide_up(grain_products / 4, divide_up(size, chunks) * patches.tap_count());
  context.parallel_for(chunks, grain, [&](std::int64_t begin, std::int64_t end) {
    Chunk chunk;
    CachedVector<Span> spans;
    for (std::int64_t index = begin; index < end; ++index) {
      patches.list(index, chunk);
      for (const Region& region : chunk.regions) {
        list_spans(patches, region, {0, patches.tap_count()}, 1, spans);
        operands.kernels.multiply_by_channel(
            {.a = {as_offset(operands.source.data), chunk.sources.data() + region.pixels.begin},
             .a_depth = patch_offsets.data(),
             .spans = spans,
             .c = {as_offset(operands.result.data), chunk.results.data() + region.pixels.begin},
             .rows = region.pixels.size(),
             .columns = operands.groups,
             .accumulate = false,
             .bias = operands.bias},
            {as_offset(operands.weight.data), tap_offsets.data()});
      }
    }
  });
}

void fill_with_bias(const KernelCall& call) {
  if (call.input_count() == 2) return fill_tensor(call.output(), 0, call.context());
  RawTensor bias = call.input(2);
  bias.shape.resize(call.output().shape.size() - 1, 1);
  bias.strides.resize(bias.shape.size(), 0);
  copy_tensor(call.output(), bias, call.context());
}

/// The order, fastest first, of the two channel axes of a weight that has to be copied before packing.
Axes packing_order(bool transposed) { return transposed ? Axes{1, 0} : Axes{0, 1}; }

/// Runs groups that are narrower than a vector as fewer wide ones, with a block-diagonal weight. Its zeros would spread
/// an infinity or NaN to neighbouring groups, so this returns false, and the caller starts again, if the result is not
/// finite. It also returns false if no groups can be merged.
bool convolve_merged(const Operands& operands, Patches& patches, const KernelContext& context) {
  const auto& [kernels, source, weight, bias, result, groups, transposed] = operands;
  const std::int64_t count = groups_to_merge(kernels, weight.shape, groups, result.shape[1] / groups);
  if (count == 1) return false;
  const MergedGroups merged(weight, groups, count, kernels.lane, packing_order(transposed), context);
  merged.load(context);
  const Operands wide{kernels, source, merged.raw(), bias, result, groups / count, transposed};
  Convolution(wide, patches, context.thread_count()).run(context);
  return all_finite(result, context);
}

/// Chooses among Winograd, depthwise, merged groups and the plain implicit GEMM. The weight may have any strides.
void convolve(const Operands& given, const ConvAttributes& attributes, const KernelContext& context) {
  const auto& [kernels, source, given_weight, bias, result, groups, transposed] = given;
  const DType lane = kernels.lane;
  const bool depthwise = is_depthwise(given_weight.shape, groups);
  const bool by_winograd = suits_winograd(attributes, given_weight.shape, result.shape, lane);

  // Packing copies rows of columns, or transposes rows of channels. Other weights are rearranged first.
  const Axes order = packing_order(transposed && !depthwise);
  const auto has_rows = [&](std::size_t place) {
    return runs_along(given.weight, lane, static_cast<std::size_t>(order[place]));
  };
  const bool packable = has_rows(0) || (has_rows(1) && !by_winograd && source.shape[1] / groups >= few_channels);
  const Arranged weight(given_weight, packable, lane, order, context);
  weight.load(context);
  if (by_winograd && convolve_by_winograd(attributes, transposed, source, weight.raw(), bias, result, context)) return;

  const Operands operands{kernels, source, weight.raw(), bias, result, groups, transposed};
  Patches patches(attributes, source, given_weight.shape, result, transposed);
  if (depthwise) return convolve_depthwise(operands, patches, context);
  if (!convolve_merged(operands, patches, context)) Convolution(operands, patches, context.thread_count()).run(context);
}

template <bool transposed>
void convolution_kernel(const KernelCall& call) {
  if (call.input(0).size() == 0) return fill_with_bias(call);
  const KernelContext& context = call.context();
  const auto& attributes = call.attributes<ConvAttributes>();
  const ConvKernels kernels = find_conv_kernels(call.dtype());
  const DType lane = kernels.lane;
  const bool depthwise = is_depthwise(call.input(1).shape, attributes.groups);
  const Arranged source(call.input(0), is_readable(call.input(0), lane, depthwise), lane, {1}, context);
  const Arranged result(call.output(), call.dtype() == lane, lane, {1}, context);
  std::optional<RowMajor> bias;
  if (call.input_count() == 3) bias.emplace(call.input(2), lane, context);
  source.load(context);
  const auto* const biases = bias ? static_cast<const std::byte*>(bias->raw().data) : nullptr;
  convolve({kernels, source.raw(), call.input(1), biases, result.raw(), attributes.groups, transposed}, attributes,
           context);
  result.store(context);
}

}  // namespace

void list_simd_convolution(KernelList& list) {
  add_kernels(list, "conv", floating_dtypes, convolution_kernel<false>);
  add_kernels(list, "conv_transpose", floating_dtypes, convolution_kernel<true>);
  add_kernels(list, "conv_weight_gradient", floating_dtypes, unless_tailored(weight_gradient_kernel));
}

}  // namespace tenslet::detail
