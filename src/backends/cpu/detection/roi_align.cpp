// RoIAlign and its adjoint, on channels-last data, so that the inner loops run along the channels. The bilinear weights
// are separable and not negative, so the forward pass pools a bin's rows into one line, and then that line's columns.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/detection/detection_kernels.h"
#include "backends/cpu/detection/geometry.h"
#include "backends/cpu/spatial/spatial_simd.h"
#include "base/integer_math.h"
#include "base/tailoring.h"
#include "tenslet/detection_attributes.h"

namespace tenslet::detail::detection {
namespace {

/// The results that are worth handing to another thread.
constexpr std::int64_t grain_elements = 4096;
/// The fewest channels that a thread takes, where threads split those.
constexpr std::int64_t grain_channels = 32;

/// An `[N, C, H, W]` operand as a dense `[N, H, W, C]` array: its own memory if it is laid out so, or else a copy.
template <class T>
class ChannelsLast {
 public:
  ChannelsLast(const RawTensor& tensor, const KernelContext& context, bool load = true)
      : permuted_{{tensor.dtype, permuted(tensor.shape), permuted(tensor.strides)}, tensor.data},
        dense_(permuted_, dtype_of<T>, context, load) {}

  /// The channels of one pixel.
  T* at(std::int64_t picture, std::int64_t row, std::int64_t column) const {
    const Shape& shape = permuted_.shape;
    return static_cast<T*>(dense_.raw().data) + ((picture * shape[1] + row) * shape[2] + column) * shape[3];
  }

  void store(const KernelContext& context) const { dense_.store(context); }

 private:
  static Shape permuted(const Shape& axes) { return {axes[0], axes[2], axes[3], axes[1]}; }

  RawTensor permuted_;
  RowMajor dense_;
};

/// A pixel along one axis, with the weights that all of a bin's samples give it.
struct Tap {
  std::int64_t pixel;
  double mean;
  /// A positive value has its greatest product with the greatest weight, and a negative one with the least.
  double greatest;
  double least;
};

/// The taps of every bin along one side of a region.
class SideTaps {
 public:
  void set(const RegionSide& side, std::int64_t bins, bool keeps_zeros) {
    taps_.clear();
    ends_.assign(1, 0);
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      for (std::int64_t sample = 0; sample < side.samples; ++sample) {
        for (const Neighbour& neighbour : side.neighbours(bin, sample)) {
          if (keeps_zeros || neighbour.weight != 0) add(neighbour, static_cast<double>(side.samples));
        }
      }
      ends_.push_back(taps_.size());
    }
  }

  std::span<const Tap> all() const { return taps_; }
  std::span<const Tap> of(std::int64_t bin) const {
    const auto index = static_cast<std::size_t>(bin);
    return all().subspan(ends_[index], ends_[index + 1] - ends_[index]);
  }

 private:
  /// The samples move one way, so a pixel that comes again is among the bin's last three taps.
  void add(const Neighbour& neighbour, double samples) {
    const auto recent =
        taps_.end() - static_cast<std::ptrdiff_t>(std::min<std::size_t>(taps_.size() - ends_.back(), 3));
    const auto tap = std::ranges::find(recent, taps_.end(), neighbour.pixel, &Tap::pixel);
    const double weight = neighbour.weight;
    if (tap == taps_.end()) return taps_.push_back({neighbour.pixel, weight / samples, weight, weight});
    *tap = {tap->pixel, tap->mean + weight / samples, std::max(tap->greatest, weight), std::min(tap->least, weight)};
  }

  std::vector<Tap> taps_;
  std::vector<std::size_t> ends_;
};

struct RegionTaps {
  void set(const Region& region, const RoiAlignAttributes& attributes) {
    rows.set(region.rows, attributes.height, attributes.takes_maxima);
    columns.set(region.columns, attributes.width, attributes.takes_maxima);
  }

  SideTaps rows;
  SideTaps columns;
};

/// Pools lines of elements by their taps. Each thread has its own.
template <class T>
class Pooler {
 public:
  explicit Pooler(bool takes_maxima) : takes_maxima_(takes_maxima) {}

  /// Sets `length` elements. The line of a tap starts at `lines + (pixel - first_pixel) * stride`.
  void pool(T* to, std::int64_t length, std::span<const Tap> taps, const T* lines, std::int64_t first_pixel,
            std::int64_t stride) {
    if (taps.empty()) return void(std::fill_n(to, length, T{0}));
    const auto line_of = [&](const Tap& tap) { return lines + (tap.pixel - first_pixel) * stride; };
    if (takes_maxima_) {
      std::fill_n(to, length, static_cast<T>(-HUGE_VAL));
      for (const Tap& tap : taps)
        raise(to, line_of(tap), length, static_cast<T>(tap.greatest), static_cast<T>(tap.least));
      return;
    }
    lines_.clear();
    weights_.clear();
    for (const Tap& tap : taps) {
      lines_.push_back(line_of(tap));
      weights_.push_back(static_cast<T>(tap.mean));
    }
    loops_.add_rows(to, lines_.data(), weights_.data(), static_cast<int>(taps.size()), length);
  }

 private:
  /// NaN wins, as it does in `max`.
  static void raise(T* __restrict best, const T* __restrict line, std::int64_t length, T greatest, T least) {
    for (std::int64_t index = 0; index < length; ++index) {
      const T product = line[index] * (line[index] > 0 ? greatest : least);
      const T greater = product > best[index] ? product : best[index];
      best[index] = std::isnan(product) ? product : greater;
    }
  }

  bool takes_maxima_;
  const spatial::ResampleFunctions<T>& loops_ = spatial::resample_functions<T>();
  std::vector<const T*> lines_;
  std::vector<T> weights_;
};

template <class T>
void pool_regions(const KernelCall& call) {
  const KernelContext& context = call.context();
  const auto& attributes = call.attributes<RoiAlignAttributes>();
  const std::vector<Region> regions = checked_regions(call);
  const ChannelsLast<T> pictures(call.input(0), context);
  const ChannelsLast<T> bins(call.output(), context, false);
  const std::int64_t channels = call.output().shape[1];
  const std::int64_t width = call.input(0).shape[3];
  const std::int64_t region_size = call.output().size() / std::ssize(regions);
  context.parallel_for(
      std::ssize(regions), divide_up(grain_elements, region_size), [&](std::int64_t begin, std::int64_t end) {
        const Scratch memory = context.scratch(width * channels * std::int64_t{sizeof(T)});
        T* const line = reinterpret_cast<T*>(memory.data());
        RegionTaps taps;
        Pooler<T> pooler(attributes.takes_maxima);
        for (std::int64_t number = begin; number < end; ++number) {
          const Region& region = regions[static_cast<std::size_t>(number)];
          taps.set(region, attributes);
          if (taps.rows.all().empty() || taps.columns.all().empty()) {
            std::fill_n(bins.at(number, 0, 0), region_size, T{0});
            continue;
          }
          const auto [first, last] = std::ranges::minmax(taps.columns.all(), {}, &Tap::pixel);
          for (std::int64_t row = 0; row < attributes.height; ++row) {
            pooler.pool(line, (last.pixel + 1 - first.pixel) * channels, taps.rows.of(row),
                        pictures.at(region.picture, 0, first.pixel), 0, width * channels);
            for (std::int64_t column = 0; column < attributes.width; ++column)
              pooler.pool(bins.at(number, row, column), channels, taps.columns.of(column), line, first.pixel, channels);
          }
        }
      });
  bins.store(context);
}

/// The linear map from pictures to bins, with the maxima chosen by the fourth input, or the adjoint of that map.
/// Regions may overlap, so threads split the channels, and each pixel gets its sums in one order.
template <class T, bool adjoint>
class LinearMap {
 public:
  explicit LinearMap(const KernelCall& call)
      : call_(call),
        attributes_(call.attributes<RoiAlignAttributes>()),
        regions_(checked_regions(call)),
        from_(call.input(0), call.context()),
        to_(call.output(), call.context(), false) {
    if (attributes_.takes_maxima) choosers_.emplace(call.input(3), call.context());
  }

  void run() const {
    std::fill_n(to_.at(0, 0, 0), call_.output().size(), T{0});
    const std::int64_t channels = call_.output().shape[1];
    call_.context().parallel_for(
        channels, std::max(grain_channels, channels / call_.context().thread_count()),
        [&](std::int64_t begin, std::int64_t end) {
          RegionTaps taps;
          for (std::size_t number = 0; number < regions_.size(); ++number) {
            taps.set(regions_[number], attributes_);
            for (std::int64_t row = 0; row < attributes_.height; ++row) {
              for (std::int64_t column = 0; column < attributes_.width; ++column) {
                const Bin bin{regions_[number].picture, taps.rows.of(row), taps.columns.of(column),
                              (adjoint ? from_ : to_).at(static_cast<std::int64_t>(number), row, column)};
                if (choosers_) {
                  add_maxima(bin, *choosers_, begin, end);
                } else {
                  add_means(bin, begin, end);
                }
              }
            }
          }
        });
    to_.store(call_.context());
  }

 private:
  struct Bin {
    std::int64_t picture;
    std::span<const Tap> rows;
    std::span<const Tap> columns;
    T* channels;
  };

  void add(const Bin& bin, std::int64_t row, std::int64_t column, T weight, std::int64_t begin,
           std::int64_t end) const {
    T* const pixel = (adjoint ? to_ : from_).at(bin.picture, row, column);
    T* __restrict const to = adjoint ? pixel : bin.channels;
    const T* __restrict const from = adjoint ? bin.channels : pixel;
    for (std::int64_t channel = begin; channel < end; ++channel) to[channel] += weight * from[channel];
  }

  void add_means(const Bin& bin, std::int64_t begin, std::int64_t end) const {
    for (const Tap& row : bin.rows) {
      for (const Tap& column : bin.columns)
        add(bin, row.pixel, column.pixel, static_cast<T>(row.mean * column.mean), begin, end);
    }
  }

  void add_maxima(const Bin& bin, const ChannelsLast<T>& choosers, std::int64_t begin, std::int64_t end) const {
    for (std::int64_t channel = begin; channel < end; ++channel) {
      Maximum best;
      for (const Tap& row : bin.rows) {
        for (const Tap& column : bin.columns) {
          const double value = choosers.at(bin.picture, row.pixel, column.pixel)[channel];
          best.offer(row.pixel, column.pixel, value > 0 ? row.greatest * column.greatest : row.least * column.least,
                     value);
        }
      }
      if (best.row >= 0) add(bin, best.row, best.column, static_cast<T>(best.weight), channel, channel + 1);
    }
  }

  const KernelCall& call_;
  const RoiAlignAttributes& attributes_;
  std::vector<Region> regions_;
  ChannelsLast<T> from_;
  ChannelsLast<T> to_;
  std::optional<ChannelsLast<T>> choosers_;
};

template <class T>
void forward(const KernelCall& call) {
  if (!is_tailored && call.input_count() == 4 && call.attributes<RoiAlignAttributes>().takes_maxima)
    return LinearMap<T, false>(call).run();
  pool_regions<T>(call);
}

template <class T>
void backward(const KernelCall& call) {
  LinearMap<T, true>(call).run();
}

}  // namespace
}  // namespace tenslet::detail::detection

void tenslet::detail::list_simd_roi_align(KernelList& list) {
  using namespace detection;
  for (const DType dtype : floating_dtypes) {
    const bool wide = keeps_float64 && dtype == DType::float64;
    list.push_back({"roi_align", dtype, wide ? forward<double> : forward<float>});
    if (!is_tailored) list.push_back({"roi_align_backward", dtype, wide ? backward<double> : backward<float>});
  }
}
