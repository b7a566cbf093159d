// Batch, instance and group normalisation. Each is made of two kinds of pass over the tensor: one that sums every
// channel, and one that maps every channel by a few coefficients. The arithmetic between them is in doubles.

#include <cmath>
#include <numeric>

#include "backends/cpu/normalize/normalize_kernels.h"
#include "backends/cpu/normalize/tiles.h"
#include "base/integer_math.h"
#include "base/tailoring.h"
#include "tenslet/nn/normalization_attributes.h"

namespace tenslet::detail::normalization {
namespace {

/// Rows shorter than this are merged with their neighbours, since a vector loop over each would be mostly overhead.
constexpr std::int64_t long_row = 32;
/// The coefficients and the sums of this many columns stay in the level-1 cache.
constexpr std::int64_t widest_tile = 512;
/// A line is summed in at most this many parts, one task each. The parts do not depend on the thread count, so neither
/// does the result.
constexpr std::int64_t most_parts = 32;

/// Views a non-empty `[N, C, ...]` tensor as a stack of matrices, and runs the two kinds of pass over it in tiles.
///
/// A *line* is a row or a column whose elements all belong to one channel: a row for NCHW, a column for NHWC. A *table*
/// is an array with an entry for each channel or, if the moments are per sample, for each channel of each sample.
class Channels {
 public:
  Channels(const KernelCall& call, const TensorSpec& moments)
      : count(call.input().shape[1]),
        per_sample(moments.shape.size() == 2),
        group_size(count / moments.shape.back()),
        entries(per_sample ? call.input().shape[0] * count : count),
        group_elements(call.input().size() / moments.size()),
        context_(call.context()) {
    arrange(call.input());
    const std::int64_t rows = arrangement.shape[1];
    const std::int64_t columns = arrangement.shape[2];
    tile_columns_ = balanced_part(columns, by_rows_ ? tile_elements : widest_tile, 16);
    tile_rows_ = balanced_part(rows, std::max<std::int64_t>(tile_elements / tile_columns_, 1));
    lines_ = by_rows_ ? rows : columns;
    length_ = by_rows_ ? columns : rows;
    part_length_ = round_up(divide_up(length_, most_parts), by_rows_ ? tile_columns_ : tile_rows_);
    parts_ = divide_up(length_, part_length_);
  }

  /// Sets two tables to the sums that LineSums describes.
  template <class T>
  void sum(const Operands& operands, const double* centres, double* first, double* second) const {
    const Numbers<double> spread_centres(spread_size());
    centres = spread(centres, spread_centres.data());
    const std::int64_t layers = arrangement.shape[0];
    const Numbers<double> partial(layers * parts_ * 2 * lines_);
    for_each_tile<T>(operands, [&](const Tile<T>& tile, const Place& place) {
      double* const sums = partial.data() + (place.layer * parts_ + place.part) * 2 * lines_ + place.line;
      if (place.starts_part) {
        std::fill_n(sums, by_rows_ ? tile.rows : tile.columns, 0);
        std::fill_n(sums + lines_, by_rows_ ? tile.rows : tile.columns, 0);
      }
      vector_kernels<T>().sum_lines(tile, by_rows_, {centres + table_index(place), sums, sums + lines_});
    });

    const std::int64_t tables = entries / count;
    const std::int64_t shares = layers / tables * parts_;
    for (std::int64_t table = 0; table < tables; ++table) {
      double* const total = partial.data() + table * shares * 2 * lines_;
      for (std::int64_t share = 1; share < shares; ++share) {
        for (std::int64_t index = 0; index < 2 * lines_; ++index) total[index] += total[share * 2 * lines_ + index];
      }
      gather(total, first + table * count);
      gather(total + lines_, second + table * count);
    }
  }

  /// Maps the tensor by tables of coefficients.
  template <class T>
  void map(const Operands& operands, const LineMap<T>& tables) const {
    const std::int64_t size = spread_size();
    const Numbers<T> memory(4 * size);
    const LineMap<T> lines{spread(tables.centre, memory.data()), spread(tables.slope, memory.data() + size),
                           spread(tables.offset, memory.data() + 2 * size),
                           spread(tables.gain, memory.data() + 3 * size)};
    for_each_tile<T>(operands, [&](const Tile<T>& tile, const Place& place) {
      const std::int64_t at = table_index(place);
      vector_kernels<T>().map_lines(tile, by_rows_,
                                    {lines.centre + at, lines.slope + at, lines.offset + at, lines.gain + at});
    });
    operands.result->store(context_);
  }

  const std::int64_t count;
  const bool per_sample;
  const std::int64_t group_size;
  /// The size of a table.
  const std::int64_t entries;
  /// How many elements share a mean.
  const std::int64_t group_elements;
  Arrangement arrangement;

 private:
  struct Place {
    std::int64_t layer;
    std::int64_t part;
    /// The tile's first line.
    std::int64_t line;
    bool starts_part;
  };

  void arrange(const TensorSpec& input) {
    const std::int64_t samples = input.shape[0];
    const std::int64_t positions = input.size() / samples / count;
    const Strides dense = dense_strides(input.shape, input.strides);
    Axes& order = arrangement.order = by_falling_stride(dense, 2, dense.size());
    order.insert(order.begin(), 0);
    if (dense[1] == 1 && count > 1) {
      order.push_back(1);
      const std::int64_t rows = per_sample ? positions : samples * positions;
      if (count < long_row) copies_ = std::gcd(rows, std::int64_t{16});
      arrangement.shape = {per_sample ? samples : 1, rows / copies_, copies_ * count};
      return;
    }
    order.insert(order.begin() + 1, 1);
    // Coefficients for every column pay only if a few samples share them.
    by_rows_ = per_sample || positions >= long_row || samples < 4;
    if (!by_rows_) repeats_ = positions;
    arrangement.shape = by_rows_ ? Shape{samples, count, positions} : Shape{1, samples, count * positions};
  }

  std::int64_t table_index(const Place& place) const { return (per_sample ? place.layer * lines_ : 0) + place.line; }
  std::int64_t spread_size() const { return lines_ == count ? 0 : entries / count * lines_; }

  /// A table with an entry for each line: the same one if lines are channels, and otherwise one in `memory`.
  template <class T>
  const T* spread(const T* table, T* memory) const {
    if (lines_ == count) return table;
    T* next = memory;
    for (const T* sample = table; sample != table + entries; sample += count) {
      for (std::int64_t copy = 0; copy < copies_; ++copy) {
        for (std::int64_t channel = 0; channel < count; ++channel) next = std::fill_n(next, repeats_, sample[channel]);
      }
    }
    return memory;
  }

  /// Adds up the lines of each channel.
  void gather(const double* lines, double* channels) const {
    if (lines_ == count) return void(std::copy_n(lines, count, channels));
    std::fill_n(channels, count, 0);
    for (std::int64_t copy = 0; copy < copies_; ++copy) {
      for (std::int64_t channel = 0; channel < count; ++channel, lines += repeats_)
        channels[channel] += std::accumulate(lines, lines + repeats_, 0.0);
    }
  }

  /// One thread visits the tiles of a part of some lines, in order.
  template <class T>
  void for_each_tile(const Operands& operands, FunctionRef<void(const Tile<T>&, const Place&)> body) const {
    const std::int64_t tile_lines = by_rows_ ? tile_rows_ : tile_columns_;
    const std::int64_t tile_length = by_rows_ ? tile_columns_ : tile_rows_;
    const std::int64_t bands = divide_up(lines_, tile_lines);
    const std::int64_t grain = divide_up(tile_elements, tile_lines * part_length_);
    context_.parallel_for(arrangement.shape[0] * parts_ * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      Stager<T> stager(operands, tile_rows_ * tile_columns_);
      for (std::int64_t task = begin; task < end; ++task) {
        Place place{task / bands / parts_, task / bands % parts_, task % bands * tile_lines, true};
        const std::int64_t lines = std::min(tile_lines, lines_ - place.line);
        const std::int64_t stop = std::min((place.part + 1) * part_length_, length_);
        for (std::int64_t start = place.part * part_length_; start < stop; start += tile_length) {
          const std::int64_t length = std::min(tile_length, stop - start);
          stager.run(by_rows_ ? Block{place.layer, place.line, start, lines, length}
                              : Block{place.layer, start, place.line, length, lines},
                     [&](const Tile<T>& tile) { body(tile, place); });
          place.starts_part = false;
        }
      }
    });
  }

  const KernelContext& context_;
  bool by_rows_ = false;
  /// The lines run `copies_` times through the channels, with `repeats_` lines in a row for each.
  std::int64_t copies_ = 1;
  std::int64_t repeats_ = 1;
  std::int64_t lines_ = 0;
  std::int64_t length_ = 0;
  std::int64_t tile_rows_ = 0;
  std::int64_t tile_columns_ = 0;
  std::int64_t part_length_ = 0;
  std::int64_t parts_ = 0;
};

template <class T>
void moments(const KernelCall& call) {
  const RawTensor& input = call.input();
  if (input.size() == 0) {
    for (std::size_t index = 0; index < call.output_count(); ++index)
      fill_tensor(call.output(index), NAN, call.context());
    return;
  }
  const Channels channels(call, call.output());
  const std::int64_t groups = call.output().size();
  const std::int64_t size = channels.group_size;

  // The shifted-data algorithm: each group's first element is subtracted before summing, which avoids cancellation.
  const Numbers<double> shifts(groups);
  const std::int64_t sample_groups = channels.count / size;
  copy_plane({reinterpret_cast<std::byte*>(shifts.data()), DType::float64, sample_groups},
             {element_at(input, 0), input.dtype, input.strides[0], sample_groups > 1 ? size * input.strides[1] : 1},
             groups / sample_groups, sample_groups);
  const Numbers<double> tables(3 * channels.entries);
  double* const first = tables.data() + channels.entries;
  double* const second = first + channels.entries;
  const Stack x(input, channels.arrangement, call.context());
  const auto sum_shifted = [&] {
    for (std::int64_t group = 0; group < groups; ++group) {
      if (!std::isfinite(shifts[group])) shifts[group] = 0;
      std::fill_n(tables.data() + group * size, size, shifts[group]);
    }
    channels.sum<T>({&x, nullptr, nullptr}, tables.data(), first, second);
  };
  const double share = 1 / static_cast<double>(channels.group_elements);
  const auto mean_of = [&](const double* sums, std::int64_t group) {
    return std::accumulate(sums + group * size, sums + (group + 1) * size, 0.0) * share;
  };
  sum_shifted();
  // Doubles have no precision to spare, so they are summed again, shifted by their mean.
  if constexpr (std::is_same_v<T, double>) {
    for (std::int64_t group = 0; group < groups; ++group) shifts[group] += mean_of(first, group);
    sum_shifted();
  }

  for (std::int64_t group = 0; group < groups; ++group) {
    const double drift = mean_of(first, group);
    const double squares = mean_of(second, group);
    const double mean = shifts[group] + drift;
    const auto output = [&](std::size_t index) -> T& { return static_cast<T*>(call.output(index).data)[group]; };
    output(0) = static_cast<T>(mean);
    output(1) = static_cast<T>(std::sqrt(std::max(squares - drift * drift, 0.0)));
    output(2) = static_cast<T>(mean - output(0));
  }
}

/// Reads a vector or a matrix in row-major order.
void load(double* to, const RawTensor& from) {
  copy_plane({reinterpret_cast<std::byte*>(to), DType::float64, from.shape.back()},
             {element_at(from, 0), from.dtype, from.strides[0], from.strides.back()},
             from.shape.size() == 2 ? from.shape[0] : 1, from.shape.back());
}

/// Fills a table from a weight or a bias, or with `otherwise` if that is null.
void load_parameter(double* table, const RawTensor* parameter, double otherwise, const Channels& channels) {
  if (parameter != nullptr) {
    load(table, *parameter);
  } else {
    std::fill_n(table, channels.count, otherwise);
  }
  for (std::int64_t start = channels.count; start < channels.entries; start += channels.count)
    std::copy_n(table, channels.count, table + start);
}

/// Tables of the mean, of the reciprocal of the standard deviation, and of the weight.
struct Standardization {
  Standardization(const KernelCall& call, const Channels& channels)
      : mean(channels.entries), factor(channels.entries), weight(channels.entries) {
    const auto& attributes = call.attributes<ChannelNormAttributes>();
    const std::int64_t groups = call.input(1).size();
    load(mean.data(), call.input(1));
    load(factor.data(), call.input(2));
    if (attributes.own_moments) {
      const Numbers<double> residuals(groups);
      load(residuals.data(), call.input(3));
      for (std::int64_t group = 0; group < groups; ++group) {
        mean[group] += residuals[group];
        factor[group] *= factor[group];
      }
    }
    for (std::int64_t group = 0; group < groups; ++group) factor[group] = 1 / std::sqrt(factor[group] + attributes.eps);
    // Each group's entry is spread over its channels in place, so the last goes first.
    for (std::int64_t size = channels.group_size, group = groups; size > 1 && group-- > 0;) {
      std::fill_n(&mean[group * size], size, double{mean[group]});
      std::fill_n(&factor[group * size], size, double{factor[group]});
    }
    load_parameter(weight.data(), attributes.has_weight ? &call.input(attributes.first_parameter()) : nullptr, 1,
                   channels);
  }

  Numbers<double> mean;
  Numbers<double> factor;
  Numbers<double> weight;
};

/// The tables of a LineMap.
template <class T>
class Coefficients {
 public:
  explicit Coefficients(std::int64_t entries) : entries_(entries), memory_(4 * entries) {}

  /// The offset makes up for rounding the mean, which matters where that is far larger than the deviation.
  void set(std::int64_t entry, double mean, double slope, double offset, double gain = 0) const {
    const auto centre = static_cast<T>(mean);
    const double error = centre == mean ? 0 : (centre - mean) * slope;
    memory_[entry] = centre;
    memory_[entries_ + entry] = static_cast<T>(slope);
    memory_[2 * entries_ + entry] = static_cast<T>(offset + error);
    memory_[3 * entries_ + entry] = static_cast<T>(gain);
  }

  LineMap<T> tables() const {
    return {&memory_[0], &memory_[entries_], &memory_[2 * entries_], &memory_[3 * entries_]};
  }

 private:
  std::int64_t entries_;
  Numbers<T> memory_;
};

template <class T>
void forward(const KernelCall& call) {
  const Channels channels(call, call.input(1));
  const Standardization standard(call, channels);
  const Numbers<double> bias(channels.entries);
  const bool has_bias = call.attributes<ChannelNormAttributes>().has_bias;
  load_parameter(bias.data(), has_bias ? &call.input(call.input_count() - 1) : nullptr, 0, channels);

  const Coefficients<T> coefficients(channels.entries);
  for (std::int64_t entry = 0; entry < channels.entries; ++entry)
    coefficients.set(entry, standard.mean[entry], standard.factor[entry] * standard.weight[entry], bias[entry]);
  const Stack x(call.input(), channels.arrangement, call.context());
  const Stack result(call.output(), channels.arrangement, call.context(), false);
  channels.map<T>({&x, nullptr, &result}, coefficients.tables());
}

/// Sums a table over the samples, into an output.
void store_total(const RawTensor& output, double* table, const Channels& channels) {
  for (std::int64_t start = channels.count; start < channels.entries; start += channels.count) {
    for (std::int64_t channel = 0; channel < channels.count; ++channel) table[channel] += table[start + channel];
  }
  convert_row(output.data, output.dtype, table, DType::float64, channels.count);
}

template <class T>
void backward(const KernelCall& call) {
  if (call.input().size() == 0) return clear_parameter_grads(call);
  const Channels channels(call, call.input(1));
  const Standardization standard(call, channels);
  const Stack x(call.input(), channels.arrangement, call.context());
  const Stack grad(call.input(call.input_count() - 1), channels.arrangement, call.context());
  const Stack result(call.output(), channels.arrangement, call.context(), false);

  const Numbers<double> bias_grad(channels.entries);
  const Numbers<double> weight_grad(channels.entries);
  channels.sum<T>({&x, &grad, nullptr}, standard.mean.data(), bias_grad.data(), weight_grad.data());
  for (std::int64_t entry = 0; entry < channels.entries; ++entry) weight_grad[entry] *= standard.factor[entry];

  const Coefficients<T> coefficients(channels.entries);
  if (call.attributes<ChannelNormAttributes>().own_moments) {
    const double share = 1 / static_cast<double>(channels.group_elements);
    for (std::int64_t start = 0; start < channels.entries; start += channels.group_size) {
      const std::int64_t stop = start + channels.group_size;
      const double* const weight = standard.weight.data();
      const double shift = std::inner_product(weight + start, weight + stop, &bias_grad[start], 0.0) * share;
      const double stretch = std::inner_product(weight + start, weight + stop, &weight_grad[start], 0.0) * share;
      const double factor = standard.factor[start];
      for (std::int64_t entry = start; entry < stop; ++entry)
        coefficients.set(entry, standard.mean[entry], -stretch * factor * factor, -shift * factor,
                         weight[entry] * factor);
    }
    channels.map<T>({&x, &grad, &result}, coefficients.tables());
  } else {
    for (std::int64_t entry = 0; entry < channels.entries; ++entry)
      coefficients.set(entry, 0, standard.weight[entry] * standard.factor[entry], 0);
    channels.map<T>({&grad, nullptr, &result}, coefficients.tables());
  }
  store_total(call.output(1), weight_grad.data(), channels);
  store_total(call.output(2), bias_grad.data(), channels);
}

}  // namespace
}  // namespace tenslet::detail::normalization

void tenslet::detail::list_simd_channel_norm(KernelList& list) {
  using namespace normalization;
  for (const DType dtype : floating_dtypes) {
    const bool wide = keeps_float64 && dtype == DType::float64;
    list.push_back({"channel_moments", dtype, wide ? moments<double> : moments<float>});
    list.push_back({"channel_norm", dtype, wide ? forward<double> : forward<float>});
    if (!is_tailored) list.push_back({"channel_norm_backward", dtype, wide ? backward<double> : backward<float>});
  }
}
