// Max pooling and its adjoint, cut into tiles. Channels that are neighbours in memory are used where they lie. Other
// tiles are transposed through the cache, so one vector loop serves every layout, dtype and window.

#include <algorithm>
#include <optional>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "backends/cpu/spatial/spatial_simd.h"
#include "backends/cpu/spatial/taps.h"
#include "base/dtype_dispatch.h"
#include "base/tailoring.h"

namespace tenslet::detail {
namespace spatial {
namespace {

using Box = std::array<Positions, 3>;

/// The elements in a tile of the larger operand, chosen so that all the operands' tiles fit the level-2 cache.
constexpr std::int64_t tile_elements = 32768;
/// The channels of a tile whose planes are transposed, and of one whose channels are neighbours.
constexpr std::int64_t transposed_channels = 32;
constexpr std::int64_t neighbouring_channels = 256;

/// The narrowest lanes that hold every value of a dtype exactly.
DType lane_of(DType dtype) {
  if (itemsize(dtype) == 8 || dtype == DType::float32) return dtype;
  return itemsize(dtype) == 4 ? DType::float64 : DType::float32;
}

/// A tile of one operand as a Block: its own memory if that will do, and otherwise a buffer.
class Staged {
 public:
  Staged(const RawTensor& tensor, DType lane, std::int64_t sample, Positions channels, const Box& box)
      : part_{{tensor.dtype,
               {box[0].count, box[1].count, box[2].count, channels.count},
               {tensor.strides[2], tensor.strides[3], tensor.strides[4], tensor.strides[1]}}},
        is_copy_(tensor.dtype != lane || (tensor.strides[1] != 1 && channels.count > 1)),
        memory_(is_copy_ ? part_.size() * itemsize(lane) : 0),
        buffer_{{lane}, memory_.data()} {
    block_.offset = sample * tensor.strides[0] + channels.first * tensor.strides[1];
    block_.strides = {tensor.strides[2], tensor.strides[3], tensor.strides[4]};
    block_.data = tensor.data;
    if (!is_copy_) return;
    part_.data = element_at(tensor, block_.offset + corner_of(box));
    block_.strides = {box[1].count * box[2].count * channels.count, box[2].count * channels.count, channels.count};
    block_.offset = -corner_of(box);
    block_.data = memory_.data();
    buffer_.shape = part_.shape;
    buffer_.strides = {block_.strides[0], block_.strides[1], block_.strides[2], 1};
  }

  const Block& block() const { return block_; }

  void load(const KernelContext& context) const {
    if (is_copy_) copy_tensor(buffer_, part_, context);
  }

  void store(const KernelContext& context) const {
    if (is_copy_) copy_tensor(part_, buffer_, context);
  }

 private:
  std::int64_t corner_of(const Box& box) const {
    return box[0].first * block_.strides[0] + box[1].first * block_.strides[1] + box[2].first * block_.strides[2];
  }

  RawTensor part_;
  bool is_copy_;
  Scratch memory_;
  RawTensor buffer_;
  Block block_;
};

class Pooling {
 public:
  Pooling(const KernelCall& call, bool unpools)
      : context_(call.context()),
        unpools_(unpools),
        has_places_(unpools || call.output_count() > 1),
        lane_(lane_of(call.dtype())),
        function_(unpools ? unpooling_function(lane_) : pooling_function(lane_, has_places_)),
        source_(as_volumes(call.input())),
        result_(as_volumes(call.output())),
        places_(has_places_ ? as_volumes(unpools ? call.input(1) : call.output(1)) : result_) {
    const auto axes = as_three_axes(call.attributes<MaxPoolAttributes>().axes);
    std::int64_t place_step = 1;
    for (std::size_t axis = 3; axis-- > 0;) {
      windows_[axis] = windows_along(axes[axis]);
      if (unpools) covers_[axis] = covering_windows(windows_[axis], axes[axis].input, axes[axis].dilation);
      axes_[axis] = {windows_[axis].data(), covers_[axis].data(), axes[axis].dilation, place_step};
      place_step *= widest_window(axes[axis]);
    }
    merge_samples_into_channels();
    plan_tiles(axes);
  }

  void run() const {
    const std::int64_t count = result_.shape[0] * tile_counts_[0] * tile_counts_[1] * tile_counts_[2] * tile_counts_[3];
    const std::int64_t elements = divide_up(std::max(source_.size(), result_.size()), count);
    context_.parallel_for(count, divide_up(tile_elements / 2, elements), [&](std::int64_t begin, std::int64_t end) {
      for (; begin < end; ++begin) run_tile(begin);
    });
  }

 private:
  /// Planes are pooled alike whichever sample they are in, so even images with one channel can fill vectors.
  void merge_samples_into_channels() {
    const std::array operands{&source_, &result_, &places_};
    const auto merges = [](const RawTensor* tensor) {
      return tensor->shape[1] == 1 || tensor->strides[0] == tensor->shape[1] * tensor->strides[1];
    };
    if (!std::ranges::all_of(operands, merges)) return;
    for (RawTensor* tensor : operands) {
      if (tensor->shape[1] == 1) tensor->strides[1] = tensor->strides[0];
      tensor->shape[1] *= std::exchange(tensor->shape[0], 1);
    }
  }

  /// Halves the outermost axis that is still longer than a window until the tile is small enough.
  void plan_tiles(const std::array<PoolAxis, 3>& axes) {
    const std::int64_t channels = result_.shape[1];
    const bool are_neighbours = (unpools_ ? result_ : source_).strides[1] == 1;
    // Too few planes to fill a vector are not worth transposing.
    const std::int64_t limit = are_neighbours ? neighbouring_channels : channels < 4 ? 1 : transposed_channels;
    tile_ = {balanced_part(channels, limit, std::min<std::int64_t>(limit, 16)), result_.shape[2], result_.shape[3],
             result_.shape[4]};
    const auto elements = [&] {
      std::int64_t count = tile_[0];
      for (std::size_t axis = 0; axis < 3; ++axis)
        count *= tile_[axis + 1] * (unpools_ ? 1 : divide_up(axes[axis].input, axes[axis].output));
      return count;
    };
    for (std::size_t axis = 0; axis < 3; ++axis) {
      // Neighbouring tiles both read the halo where their windows overlap.
      const std::int64_t overlap = widest_window(axes[axis]) * axes[axis].dilation / axes[axis].stride;
      const std::int64_t least = axes[axis].size == 0 ? 1 : std::max<std::int64_t>(2 * overlap - 1, 1);
      while (tile_[axis + 1] > least && elements() > tile_elements) tile_[axis + 1] = divide_up(tile_[axis + 1], 2);
    }
    for (std::size_t axis = 0; axis < 4; ++axis) tile_counts_[axis] = divide_up(result_.shape[axis + 1], tile_[axis]);
  }

  void run_tile(std::int64_t index) const {
    std::array<Positions, 4> part;
    for (std::size_t axis = 4; axis-- > 0; index /= tile_counts_[axis]) {
      const std::int64_t first = index % tile_counts_[axis] * tile_[axis];
      part[axis] = {first, std::min(tile_[axis], result_.shape[axis + 1] - first)};
    }
    const Box box{part[1], part[2], part[3]};
    Box reach;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const Positions* const rows = (unpools_ ? covers_ : windows_)[axis].data() + box[axis].first;
      reach[axis] = reach_of({rows, rows + box[axis].count}, unpools_ ? 1 : axes_[axis].dilation);
    }

    const Staged source(source_, lane_, index, part[0], reach);
    const Staged result(result_, lane_, index, part[0], box);
    const Staged places(places_, places_.dtype, index, part[0], !has_places_ ? Box{} : unpools_ ? reach : box);
    source.load(context_);
    if (unpools_) places.load(context_);
    function_(
        {axes_, box, part[0].count, result.block(), source.block(), places.block(), places_.dtype == DType::uint32});
    result.store(context_);
    if (!unpools_) places.store(context_);
  }

  const KernelContext& context_;
  bool unpools_;
  bool has_places_;
  DType lane_;
  PoolFunction function_;
  RawTensor source_;
  RawTensor result_;
  RawTensor places_;
  std::array<CachedVector<Positions>, 3> windows_;
  std::array<CachedVector<Positions>, 3> covers_;
  std::array<WindowAxis, 3> axes_;
  /// Along the channels and the three spatial axes of the result.
  std::array<std::int64_t, 4> tile_ = {};
  std::array<std::int64_t, 4> tile_counts_ = {};
};

/// The step from each element of a plane to the next in row-major order, if it is always the same.
std::optional<std::int64_t> step_within_planes(const RawTensor& tensor) {
  std::int64_t step = 0;
  std::int64_t elements = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 2; elements *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 1) continue;
    if (elements == 1) step = tensor.strides[axis];
    if (tensor.strides[axis] != step * elements) return std::nullopt;
  }
  return step;
}

/// Every sum of one offset along each axis, in row-major order, and none above `limit`.
CachedVector<std::int64_t> sums_of(const std::array<CachedVector<std::int64_t>, 3>& offsets, std::int64_t limit) {
  CachedVector<std::int64_t> sums;
  sums.reserve(offsets[0].size() * offsets[1].size() * offsets[2].size());
  for (const std::int64_t depth : offsets[0]) {
    for (const std::int64_t row : offsets[1]) {
      for (const std::int64_t column : offsets[2]) sums.push_back(std::min(depth + row + column, limit));
    }
  }
  return sums;
}

/// Unpooling by scalar scatter-add. It takes one step for each window, not one for each of a window's elements,
/// so it wins where vectors along the channels would be short or would need transposes.
template <class T>
void scatter_to_places(const KernelCall& call, std::int64_t value_step, std::int64_t place_step) {
  const auto& attributes = call.attributes<MaxPoolAttributes>();
  const auto axes = as_three_axes(attributes.axes);
  const RawTensor& source = call.input();
  const RawTensor& places = call.input(1);
  const RawTensor result = as_volumes(call.output());
  // A task is a block of the result with no gaps: a plane, or a sample that is channels-last.
  const std::int64_t channels = attributes.channels_last ? result.shape[1] : 1;
  const std::int64_t size = channels * result.shape[2] * result.shape[3] * result.shape[4];

  // An empty window, or a place that "max_pool" does not give, leads beyond the block.
  std::array<CachedVector<std::int64_t>, 3> firsts;
  std::array<CachedVector<std::int64_t>, 3> taps;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = result.strides[axis + 2];
    for (const Positions& window : windows_along(axes[axis]))
      firsts[axis].push_back(window.count == 0 ? size : window.first * stride);
    for (std::int64_t tap = 0; tap < widest_window(axes[axis]); ++tap)
      taps[axis].push_back(tap * axes[axis].dilation * stride);
  }
  const CachedVector<std::int64_t> corners = sums_of(firsts, size);
  CachedVector<std::int64_t> distances = sums_of(taps, size);
  distances.resize(256, size);

  const auto scatter_blocks = [&, size, value_step, place_step](std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin * channels; plane < end * channels; ++plane) {
      const std::int64_t sample = plane / result.shape[1];
      const std::int64_t channel = plane % result.shape[1];
      T* const to = static_cast<T*>(result.data) + sample * result.strides[0] + channel * result.strides[1];
      if (channels == 1 || channel == 0) std::fill_n(to, size, T{0});
      const std::int64_t limit = channels == 1 ? size : size - channel;
      const T* const values = static_cast<const T*>(source.data);
      const auto* const winners = static_cast<const std::uint8_t*>(places.data);
      std::int64_t value = sample * source.strides[0] + channel * source.strides[1];
      std::int64_t place = sample * places.strides[0] + channel * places.strides[1];
      for (const std::int64_t corner : corners) {
        const std::int64_t offset = corner + distances[winners[place]];
        if (offset < limit) [[likely]]
          to[offset] += values[value];
        value += value_step;
        place += place_step;
      }
    }
  };
  call.context().parallel_for(result.size() / size, divide_up(tile_elements, size), scatter_blocks);
}

void max_unpool_kernel(const KernelCall& call) {
  const bool fills_vectors = call.attributes<MaxPoolAttributes>().channels_last && call.output().shape[1] >= 8;
  const auto value_step = step_within_planes(call.input());
  const auto place_step = step_within_planes(call.input(1));
  if (fills_vectors || !value_step || !place_step || is_half_dtype(call.dtype()) || call.input(1).dtype != DType::uint8)
    return Pooling(call, true).run();
  if (call.dtype() == DType::float32) return scatter_to_places<float>(call, *value_step, *place_step);
  scatter_to_places<double>(call, *value_step, *place_step);
}

}  // namespace
}  // namespace spatial

void list_simd_max_pool(KernelList& list) {
  for (const DType dtype : real_dtypes.subspan(1)) {
    // A tailored build without float64 has only float32 lanes.
    if (keeps_float64 || spatial::lane_of(dtype) == DType::float32)
      list.push_back({"max_pool", dtype, [](const KernelCall& call) { spatial::Pooling(call, false).run(); }});
  }
  add_kernels(list, "max_unpool", floating_dtypes, unless_tailored(spatial::max_unpool_kernel));
}

}  // namespace tenslet::detail
