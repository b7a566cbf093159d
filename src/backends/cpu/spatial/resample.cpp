// Interpolation, average pooling and their adjoints. A line of the result is a weighted sum of whole lines of the
// source, which is then resampled along its length. Where an element of a line has too few channels to fill a vector,
// several lines are transposed, and stand in for channels. Small planes are transposed whole.

#include <algorithm>
#include <cstring>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/spatial/spatial_kernels.h"
#include "backends/cpu/spatial/spatial_simd.h"
#include "backends/cpu/spatial/taps.h"
#include "base/dtype_dispatch.h"

namespace tenslet::detail {
namespace spatial {
namespace {

/// The elements that a task's lines hold, so that its three buffers fit the second-level cache.
constexpr std::int64_t task_elements = 16384;
/// The lines that are transposed together, if their elements have fewer channels than `few_channels`.
constexpr std::int64_t transposed_lines = 32;
constexpr std::int64_t few_channels = 8;
/// Planes of up to this many elements are transposed whole, `transposed_lines` at a time.
constexpr std::int64_t small_plane = 2048;
/// The lines that one pass adds up.
constexpr int lines_per_pass = 8;
/// Longer sums are taken in float64.
constexpr std::int64_t longest_float_sum = 1024;

/// The result as dense lines of `width` elements, each of `channels` numbers, and where their sources lie.
struct Lines {
  explicit Lines(const KernelCall& call) : source(as_volumes(call.input())), result(as_volumes(call.output())) {
    const auto& attributes = call.attributes<ResampleAttributes>();
    const auto axes = as_three_axes(attributes.axes);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      taps[axis] = resampling_taps(axes[axis], attributes.filter);
      if (attributes.transposed) taps[axis] = transposed(taps[axis], axes[axis].windows.input);
    }
    count_lines(attributes.channels_last);
  }

  void count_lines(bool channels_last) {
    channels = channels_last ? result.shape[1] : 1;
    planes = result.shape[1] / channels;
    width = result.shape[4];
    count = result.size() / (width * channels);
  }

  /// Counts through the lines.
  struct Cursor {
    std::int64_t sample;
    std::int64_t plane;
    std::size_t depth;
    std::size_t row;
  };

  Cursor at(std::int64_t line) const {
    const std::int64_t layer = line / result.shape[3];
    const std::int64_t volume = layer / result.shape[2];
    return {volume / planes, volume % planes, static_cast<std::size_t>(layer % result.shape[2]),
            static_cast<std::size_t>(line % result.shape[3])};
  }

  void advance(Cursor& cursor) const {
    if (++cursor.row < taps[1].rows.size()) return;
    cursor.row = 0;
    if (++cursor.depth < taps[0].rows.size()) return;
    cursor.depth = 0;
    if (++cursor.plane < planes) return;
    cursor.plane = 0;
    ++cursor.sample;
  }

  /// The offset of the first line of the source that a line of the result reads.
  std::int64_t source_offset(const Cursor& cursor) const {
    return cursor.sample * source.strides[0] + cursor.plane * source.strides[1] +
           taps[0].rows[cursor.depth].first * source.strides[2] + taps[1].rows[cursor.row].first * source.strides[3];
  }

  RawTensor source;
  RawTensor result;
  std::array<Taps, 3> taps;
  std::int64_t channels = 0;
  std::int64_t planes = 0;
  std::int64_t width = 0;
  std::int64_t count = 0;
};

template <class T>
class Resampling {
 public:
  Resampling(const Lines& lines, double scale) : lines_(lines), functions_(resample_functions<T>()) {
    const RawTensor& source = lines.source;
    weights_.reserve(lines.taps[2].weights.size());
    for (const double weight : lines.taps[2].weights) weights_.push_back(static_cast<T>(weight * scale));
    reads_in_place_ = source.dtype == lane && (lines.channels == 1 || source.strides[1] == 1) &&
                      (source.shape[4] == 1 || source.strides[4] == lines.channels);
    group_ = lines.channels < few_channels && lines.count >= 4 ? balanced_part(lines.count, transposed_lines, 16) : 1;
    const std::int64_t per_column = group_ * lines.channels * divide_up(source.shape[4], lines.width);
    part_ = balanced_part(lines.width, std::max<std::int64_t>(task_elements / per_column, 16), 16);
    for (std::int64_t first = 0; first < lines.width; first += part_) {
      const Positions* const rows = lines.taps[2].rows.data() + first;
      reaches_.push_back(reach_of({rows, rows + std::min(part_, lines.width - first)}, 1));
      longest_ = std::max(longest_, reaches_.back().count * lines.channels);
    }
  }

  /// The two tensors are laid out as the Lines say.
  void run(const RawTensor& source, const RawTensor& result, const KernelContext& context) const {
    const std::int64_t parts = std::ssize(reaches_);
    const std::int64_t tasks = divide_up(lines_.count, group_) * parts;
    const std::int64_t elements = divide_up(lines_.source.size() + lines_.result.size(), tasks);
    context.parallel_for(tasks, divide_up(task_elements, elements), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t line_size = round_up(longest_, 16);
      const std::int64_t lines_held = 2 * group_ + 2 + (reads_in_place_ ? 0 : lines_per_pass);
      const Scratch memory((lines_held * line_size + group_ * part_ * lines_.channels) * itemsize(lane));
      T* const data = reinterpret_cast<T*>(memory.data());
      const Buffers buffers{&source,
                            &result,
                            line_size,
                            data,
                            data + group_ * line_size,
                            data + 2 * group_ * line_size,
                            data + lines_held * line_size};
      Lines::Cursor cursor = lines_.at(begin / parts * group_);
      std::int64_t first_line = begin / parts * group_;
      for (std::int64_t part = begin % parts; begin < end; ++begin) {
        const Lines::Cursor next = run_task(first_line, cursor, part, buffers);
        if (++part < parts) continue;
        part = 0;
        cursor = next;
        first_line += group_;
      }
    });
  }

 private:
  static constexpr DType lane = dtype_of<T>;

  struct Buffers {
    const RawTensor* from;
    const RawTensor* to;
    std::int64_t line_size;
    T* sums;
    T* transposed_sums;
    /// Two lines for partial sums, and after them the lines that are staged.
    T* spare_lines;
    T* result;
  };

  static Plane plane_of(T* data, std::int64_t row_stride, std::int64_t column_stride = 1) {
    return {reinterpret_cast<std::byte*>(data), lane, row_stride, column_stride};
  }

  /// Adds up, over some columns, the source's lines that a line of the result reads.
  void add_lines(T* to, const Lines::Cursor& cursor, Positions columns, const Buffers& buffers) const {
    const RawTensor& source = *buffers.from;
    const std::int64_t length = columns.count * lines_.channels;
    const std::int64_t corner = lines_.source_offset(cursor) + columns.first * source.strides[4];
    const T* rows[lines_per_pass];
    T weights[lines_per_pass];
    int count = 0;
    int passes = 0;
    for (std::int64_t layer = 0; layer < lines_.taps[0].rows[cursor.depth].count; ++layer) {
      const double layer_weight = lines_.taps[0].weight(cursor.depth, layer);
      for (std::int64_t line = 0; line < lines_.taps[1].rows[cursor.row].count; ++line, ++count) {
        if (count == lines_per_pass) {
          T* const partial = buffers.spare_lines + passes++ % 2 * buffers.line_size;
          functions_.add_rows(partial, rows, weights, count, length);
          rows[0] = partial;
          weights[0] = 1;
          count = 1;
        }
        const std::int64_t offset = corner + layer * source.strides[2] + line * source.strides[3];
        weights[count] = static_cast<T>(layer_weight * lines_.taps[1].weight(cursor.row, line));
        if (reads_in_place_) {
          rows[count] = static_cast<const T*>(source.data) + offset;
        } else {
          T* const staged = buffers.spare_lines + (2 + count) * buffers.line_size;
          copy_plane(plane_of(staged, lines_.channels),
                     {element_at(source, offset), source.dtype, source.strides[4], source.strides[1]}, columns.count,
                     lines_.channels);
          rows[count] = staged;
        }
      }
    }
    functions_.add_rows(to, rows, weights, count, length);
  }

  /// Computes one part of a group of lines, and returns the cursor after them.
  Lines::Cursor run_task(std::int64_t first_line, Lines::Cursor cursor, std::int64_t part,
                         const Buffers& buffers) const {
    const std::int64_t channels = lines_.channels;
    const std::int64_t group = std::min(group_, lines_.count - first_line);
    const Positions reach = reaches_[static_cast<std::size_t>(part)];
    for (std::int64_t line = 0; line < group; ++line, lines_.advance(cursor)) {
      if (reach.count > 0) add_lines(buffers.sums + line * buffers.line_size, cursor, reach, buffers);
    }
    if (group > 1 && reach.count > 0) {
      copy_plane(plane_of(buffers.transposed_sums, group), plane_of(buffers.sums, 1, buffers.line_size),
                 reach.count * channels, group);
    }

    const Taps& along = lines_.taps[2];
    const std::int64_t first = part * part_;
    const std::int64_t columns = std::min(part_, lines_.width - first);
    std::byte* const to = element_at(*buffers.to, (first_line * lines_.width + first) * channels);
    const bool writes_in_place = group == 1 && lines_.result.dtype == lane;
    functions_.resample_line(writes_in_place ? reinterpret_cast<T*>(to) : buffers.result,
                             group > 1 ? buffers.transposed_sums : buffers.sums,
                             {along.rows.data() + first, along.starts.data() + first, weights_.data(),
                              along.weight_step, columns, reach.first, group * channels});
    if (!writes_in_place) {
      copy_plane({to, lines_.result.dtype, lines_.width * channels}, plane_of(buffers.result, 1, group), group,
                 columns * channels);
    }
    return cursor;
  }

  const Lines& lines_;
  const ResampleFunctions<T>& functions_;
  /// The weights along a line, with the op's scale.
  CachedVector<T> weights_;
  bool reads_in_place_;
  /// A task is `part_` columns of `group_` lines.
  std::int64_t group_;
  std::int64_t part_;
  /// The source's columns that each part reads, and the most numbers in any of them.
  CachedVector<Positions> reaches_;
  std::int64_t longest_ = 0;
};

/// One sample of some channels of `volumes`, channels-last and not yet in memory.
RawTensor interleaved(const RawTensor& volumes, DType dtype, std::int64_t channels) {
  const Shape& shape = volumes.shape;
  return {{dtype,
           {1, channels, shape[2], shape[3], shape[4]},
           {0, 1, shape[3] * shape[4] * channels, shape[4] * channels, channels}}};
}

/// The rows of small planes are too short for a vector loop, so blocks of planes are transposed to channels-last.
template <class T>
void resample_small_planes(Lines& lines, double scale, const KernelContext& context) {
  const std::int64_t channels = lines.result.shape[1];
  const std::int64_t block = balanced_part(channels, transposed_lines, 16);
  const std::int64_t blocks = divide_up(channels, block);
  const RawTensor source = std::exchange(lines.source, interleaved(lines.source, dtype_of<T>, block));
  const RawTensor result = std::exchange(lines.result, interleaved(lines.result, dtype_of<T>, block));
  lines.count_lines(true);
  const Resampling<T> resampling(lines, scale);
  const std::int64_t grain = divide_up(task_elements, lines.source.size() + lines.result.size());
  context.parallel_for(result.shape[0] * blocks, grain, [&](std::int64_t begin, std::int64_t end) {
    const Scratch source_memory(lines.source.size() * itemsize(dtype_of<T>));
    const Scratch result_memory(lines.result.size() * itemsize(dtype_of<T>));
    const RawTensor from{lines.source, source_memory.data()};
    const RawTensor to{lines.result, result_memory.data()};
    // The lanes that a last block leaves over are computed too.
    if (channels % block != 0) fill_tensor(from, 0, context);
    for (; begin < end; ++begin) {
      const std::int64_t first = begin % blocks * block;
      const auto part_of = [&](RawTensor tensor, std::int64_t sample, std::int64_t channel) {
        tensor.data = element_at(tensor, sample * tensor.strides[0] + channel * tensor.strides[1]);
        tensor.shape[0] = 1;
        tensor.shape[1] = std::min(block, channels - first);
        return tensor;
      };
      copy_tensor(part_of(from, 0, 0), part_of(source, begin / blocks, first), context);
      resampling.run(from, to, context);
      copy_tensor(part_of(result, begin / blocks, first), part_of(to, 0, 0), context);
    }
  });
}

template <class T>
void resample(Lines& lines, double scale, const KernelContext& context) {
  const std::int64_t planes = lines.result.shape[0] * lines.planes;
  if (lines.planes >= few_channels && std::max(lines.source.size(), lines.result.size()) / planes <= small_plane)
    return resample_small_planes<T>(lines, scale, context);
  Resampling<T>(lines, scale).run(lines.source, lines.result, context);
}

template <class T>
void pick_line(T* to, const T* from, const Lines& lines) {
  const std::int64_t channels = lines.channels;
  const std::int64_t column_stride = lines.source.strides[4];
  const std::int64_t channel_stride = lines.source.strides[1];
  // The elements are of another type than `T`, so they move by memcpy.
  if (channels == 1) {
    for (const Positions& tap : lines.taps[2].rows) std::memcpy(to++, from + tap.first * column_stride, sizeof(T));
  } else if (channel_stride == 1 && channels >= few_channels) {
    for (const Positions& tap : lines.taps[2].rows) {
      std::memcpy(to, from + tap.first * column_stride, static_cast<std::size_t>(channels) * sizeof(T));
      to += channels;
    }
  } else {
    for (const Positions& tap : lines.taps[2].rows) {
      for (std::int64_t channel = 0; channel < channels; ++channel)
        std::memcpy(to++, from + tap.first * column_stride + channel * channel_stride, sizeof(T));
    }
  }
}

/// The nearest elements are moved as they are, whatever their dtype.
template <class T>
void pick_nearest(const Lines& lines, const KernelContext& context) {
  const std::int64_t length = lines.width * lines.channels;
  context.parallel_for(lines.count, divide_up(task_elements, length), [&](std::int64_t begin, std::int64_t end) {
    const T* previous = nullptr;
    for (Lines::Cursor cursor = lines.at(begin); begin < end; ++begin, lines.advance(cursor)) {
      T* const to = static_cast<T*>(lines.result.data) + begin * length;
      const T* const from = static_cast<const T*>(lines.source.data) + lines.source_offset(cursor);
      if (from == std::exchange(previous, from)) {
        std::memcpy(to, to - length, static_cast<std::size_t>(length) * sizeof(T));
      } else {
        pick_line(to, from, lines);
      }
    }
  });
}

std::int64_t longest_row(const Taps& taps) { return std::ranges::max(taps.rows, {}, &Positions::count).count; }

void resample_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ResampleAttributes>();
  Lines lines(call);
  if (attributes.filter == ResampleFilter::nearest && !attributes.transposed && attributes.scale == 1)
    return visit_size(itemsize(call.dtype()), [&]<class T>() { pick_nearest<T>(lines, call.context()); });
  const std::int64_t longest_sum =
      std::max(longest_row(lines.taps[0]) * longest_row(lines.taps[1]), longest_row(lines.taps[2]));
  if (call.dtype() == DType::float64 || longest_sum > longest_float_sum)
    return resample<double>(lines, attributes.scale, call.context());
  resample<float>(lines, attributes.scale, call.context());
}

}  // namespace
}  // namespace spatial

void list_simd_resample(KernelList& list) { add_kernels(list, "resample", real_dtypes, spatial::resample_kernel); }

}  // namespace tenslet::detail
