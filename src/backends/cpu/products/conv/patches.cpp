#include "backends/cpu/products/conv/patches.h"

#include <algorithm>
#include <numeric>

#include "base/integer_math.h"
#include "layout/windows.h"

namespace tenslet::detail {
namespace {

Offset times(std::int64_t count, Offset stride) { return static_cast<Offset>(count) * stride; }

/// Replaces each offset with `count` of them, `stride` apart.
CachedVector<Offset> expanded(const CachedVector<Offset>& offsets, std::int64_t count, Offset stride) {
  CachedVector<Offset> result(offsets.size() * static_cast<std::size_t>(count));
  Offset* next = result.data();
  for (Offset offset : offsets) {
    for (std::int64_t index = 0; index < count; ++index, offset += stride) *next++ = offset;
  }
  return result;
}

}  // namespace

Span share_of(std::int64_t extent, std::int64_t parts, std::int64_t index) {
  const std::int64_t size = extent / parts;
  const std::int64_t longer = extent % parts;
  const std::int64_t begin = index * size + std::min(index, longer);
  return {begin, begin + size + (index < longer ? 1 : 0)};
}

Offset byte_stride(const TensorSpec& tensor, std::size_t axis) {
  return times(tensor.strides[axis], static_cast<Offset>(itemsize(tensor.dtype)));
}

CachedVector<Offset> weight_offsets(const TensorSpec& weight, std::size_t axis, std::int64_t channels) {
  CachedVector<Offset> offsets{0};
  for (std::size_t spatial = 2; spatial < weight.shape.size(); ++spatial)
    offsets = expanded(offsets, weight.shape[spatial], byte_stride(weight, spatial));
  return expanded(offsets, channels, byte_stride(weight, axis));
}

/// Splits one phase of the outputs into runs, at each place where one of its taps enters or leaves the padding.
void Patches::Axis::add_runs(Run phase) {
  const Taps all = phase.taps;
  const std::int64_t count = count_below(all.end - all.first, all.step);
  if (count == 0) return runs.push_back({phase.first, phase.count, phase.source, {}});
  const std::int64_t first_shift = shifts[static_cast<std::size_t>(all.first)];
  const std::int64_t last_shift = shifts[static_cast<std::size_t>(all.first + (count - 1) * all.step)];
  const std::int64_t spacing = count == 1 ? 1 : std::abs(last_shift - first_shift) / (count - 1);

  for (std::int64_t index = 0, length = 1; index < phase.count; index += length) {
    const std::int64_t source = phase.source + index * source_step;
    // A transposed convolution's taps move backwards through the source, so the axis is mirrored.
    const std::int64_t start =
        last_shift < first_shift ? source_extent - 1 - source - first_shift : source + first_shift;
    const auto [skipped, inside] = indices_inside(start, spacing, count, source_extent);
    const std::int64_t first = all.first + skipped * all.step;
    const Taps taps = inside > 0 ? Taps{first, first + (inside - 1) * all.step + 1, all.step} : Taps{};
    length = 1;
    if (inside == count) {
      const std::int64_t room = source_extent - source - std::max(first_shift, last_shift);
      length = std::min(phase.count - index, count_below(room, source_step));
    }
    if (index > 0 && runs.back().taps == taps) {
      runs.back().count += length;
    } else {
      runs.push_back({phase.first + index * result_step, length, source, taps});
    }
  }
}

SmallVector<Patches::Run, 8> Patches::Axis::runs_within(Span span) const {
  SmallVector<Run, 8> within;
  for (const Run& run : runs) {
    const auto [first, count] = indices_inside(run.first - span.begin, result_step, run.count, span.size());
    if (count > 0)
      within.push_back({run.first + first * result_step, count, run.source + first * source_step, run.taps});
  }
  return within;
}

Patches::Patches(const ConvAttributes& attributes, const TensorSpec& source, const Shape& weight,
                 const TensorSpec& result, bool transposed)
    : source_image_stride_(byte_stride(source, 0)),
      result_image_stride_(byte_stride(result, 0)),
      channel_stride_(byte_stride(source, 1)) {
  extents_[0] = result.shape[0];
  // A transposed convolution is the adjoint of the one whose windows slide over its result.
  const auto windows = transposed ? convolution_windows(attributes, result, weight, source.shape)
                                  : convolution_windows(attributes, source, weight, result.shape);
  const std::size_t missing = 3 - attributes.stride.size();
  for (std::size_t place = 0; place < 3; ++place) {
    Axis& axis = axes_[place];
    if (place < missing) {
      axis.shifts = {0};
      axis.runs = {{0, 1, 0, {0, 1, 1}}};
      continue;
    }
    const std::size_t spatial = place - missing;
    const SlidingWindow& window = windows[place];
    const std::int64_t stride = window.stride;
    const std::int64_t dilation = window.dilation;
    const std::int64_t padding = window.padding;
    const std::int64_t kernel = window.taps;
    const std::int64_t extent = extents_[place + 1] = result.shape[spatial + 2];
    axis.source_extent = source.shape[spatial + 2];
    axis.source_stride = byte_stride(source, spatial + 2);
    axis.result_stride = byte_stride(result, spatial + 2);
    (transposed ? axis.result_step : axis.source_step) = stride;
    axis.shifts.resize(static_cast<std::size_t>(kernel));
    for (std::int64_t tap = 0; tap < kernel; ++tap)
      axis.shifts[static_cast<std::size_t>(tap)] = transposed ? -(tap * dilation / stride) : tap * dilation;
    if (!transposed) axis.add_runs({0, extent, window.position(0), {0, kernel, 1}});

    // A tap reaches a position if `position + padding - tap * dilation` is a multiple of the stride.
    const std::int64_t period = stride / std::gcd(stride, dilation);
    for (std::int64_t phase = 0; transposed && phase < std::min(stride, extent); ++phase) {
      const std::int64_t remainder = ((phase + padding) % stride + stride) % stride;
      std::int64_t first = 0;
      while (first < kernel && first * dilation % stride != remainder) ++first;
      axis.add_runs({phase,
                     count_below(extent - phase, stride),
                     (phase + padding - remainder) / stride,
                     {first, kernel, period}});
    }
  }
  taps_.reserve(axes_[0].shifts.size() * axes_[1].shifts.size() * axes_[2].shifts.size());
  for (std::int64_t depth = 0; depth < std::ssize(axes_[0].shifts); ++depth) {
    for (std::int64_t row = 0; row < std::ssize(axes_[1].shifts); ++row) {
      for (std::int64_t column = 0; column < std::ssize(axes_[2].shifts); ++column)
        taps_.push_back({depth, row, column});
    }
  }
}

bool Patches::is_whole() const {
  return std::ranges::all_of(axes_, [](const Axis& axis) {
    return axis.runs.size() == 1 && axis.runs[0].taps == Taps{0, std::ssize(axis.shifts), 1};
  });
}

std::int64_t Patches::first_tap(const Region& region) const {
  std::int64_t tap = 0;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (region.taps[axis].end == 0) return 0;
    tap = tap * std::ssize(axes_[axis].shifts) + region.taps[axis].first;
  }
  return tap;
}

CachedVector<Offset> Patches::element_offsets(std::int64_t channels) const {
  CachedVector<Offset> offsets(taps_.size());
  for (std::size_t tap = 0; tap < taps_.size(); ++tap) {
    for (std::size_t axis = 0; axis < 3; ++axis)
      offsets[tap] += times(axes_[axis].shifts[static_cast<std::size_t>(taps_[tap][axis])], axes_[axis].source_stride);
  }
  return expanded(offsets, channels, channel_stride_);
}

std::int64_t Patches::cut(std::int64_t wanted) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < 4; ++axis) {
    pieces_[axis] = std::clamp<std::int64_t>(wanted, 1, extents_[axis]);
    wanted = divide_up(wanted, pieces_[axis]);
    count *= pieces_[axis];
  }
  return count;
}

void Patches::list(std::int64_t index, Chunk& chunk) const {
  std::array<Span, 4> box{};
  std::int64_t size = 1;
  for (std::size_t axis = 4; axis-- > 0; index /= pieces_[axis]) {
    box[axis] = share_of(extents_[axis], pieces_[axis], index % pieces_[axis]);
    size *= box[axis].size();
  }
  chunk.regions.clear();
  chunk.sources.resize(static_cast<std::size_t>(size));
  chunk.results.resize(static_cast<std::size_t>(size));
  const auto rows = axes_[1].runs_within(box[2]);
  const auto columns = axes_[2].runs_within(box[3]);
  for (const Run& depth : axes_[0].runs_within(box[1])) {
    for (const Run& row : rows) {
      for (const Run& column : columns) list_region(box[0], {&depth, &row, &column}, chunk);
    }
  }
}

void Patches::list_region(Span images, const std::array<const Run*, 3>& runs, Chunk& chunk) const {
  const std::int64_t begin = chunk.regions.empty() ? 0 : chunk.size();
  Offset* const sources = chunk.sources.data() + begin;
  Offset* const results = chunk.results.data() + begin;
  sources[0] = times(images.begin, source_image_stride_);
  results[0] = times(images.begin, result_image_stride_);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    sources[0] += times(runs[axis]->source, axes_[axis].source_stride);
    results[0] += times(runs[axis]->first, axes_[axis].result_stride);
  }

  // Each axis, from the fastest on, repeats what is listed so far.
  std::int64_t size = 1;
  const auto repeat = [&](std::int64_t count, Offset source_step, Offset result_step) {
    for (std::int64_t copy = 1; copy < count; ++copy) {
      for (std::int64_t pixel = 0; pixel < size; ++pixel) {
        sources[copy * size + pixel] = sources[pixel] + times(copy, source_step);
        results[copy * size + pixel] = results[pixel] + times(copy, result_step);
      }
    }
    size *= count;
  };
  for (std::size_t place = 3; place-- > 0;) {
    const Axis& axis = axes_[place];
    repeat(runs[place]->count, times(axis.source_step, axis.source_stride),
           times(axis.result_step, axis.result_stride));
  }
  repeat(images.size(), source_image_stride_, result_image_stride_);
  chunk.regions.push_back({{begin, begin + size}, {runs[0]->taps, runs[1]->taps, runs[2]->taps}});
}

}  // namespace tenslet::detail
