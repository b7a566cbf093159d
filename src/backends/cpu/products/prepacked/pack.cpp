#include "backends/cpu/products/prepacked/pack.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/products/prepacked/winograd_tiles.h"
#include "backends/cpu/products/winograd_matrices.h"
#include "layout/loop.h"

namespace tenslet::detail {
namespace {

/// A row of a strip.
using Row = std::array<float, strip_width>;

/// The rows that are staged at a time, which fill half of the level-1 cache.
constexpr std::int64_t staged_rows = 256;

/// Packs a weight in pieces of one strip by a few channels. Each piece is transposed once into the level-1 cache,
/// scaled, and then copied or Winograd-transformed into its place.
class Packer {
 public:
  explicit Packer(const KernelCall& call)
      : weight_(call.input(0)),
        scale_(call.input_count() == 2 ? &call.input(1) : nullptr),
        packed_(call.output()),
        columns_(weight_.shape[0] / packed_.shape[0]),
        channels_(weight_.shape[1]),
        taps_(tap_count(weight_.shape)),
        piece_channels_(balanced_part(channels_, std::max<std::int64_t>(staged_rows / taps_, 1))) {
    if (const auto form = winograd_form(weight_.shape, call.attributes<PackWeightAttributes>().method))
      transform_ = find_tile_transforms(*form).taps_to_points;
    std::int64_t step = 1;
    for (std::size_t axis = weight_.shape.size(); axis-- > 1; step *= weight_.shape[axis]) {
      if (axis > 1) tap_axes_.push_back({weight_.shape[axis], {weight_.strides[axis]}});
      has_dense_columns_ &= weight_.shape[axis] == 1 || weight_.strides[axis] == step;
    }
  }

  void run(const KernelContext& context) const {
    const std::int64_t strips = packed_.shape[0] * packed_.shape[1];
    const std::int64_t pieces = divide_up(channels_, piece_channels_);
    // The pieces follow the source's order, so that each of its lines is fetched once.
    const bool is_by_strips = sort_key(weight_.strides[0]) > sort_key(weight_.strides[1]);
    context.parallel_for(strips * pieces, 4, [&](std::int64_t begin, std::int64_t end) {
      const Scratch staged = context.scratch(piece_channels_ * taps_ * std::int64_t{sizeof(Row)});
      for (std::int64_t task = begin; task < end; ++task) {
        pack_piece(is_by_strips ? task / pieces : task % strips,
                   (is_by_strips ? task % pieces : task / strips) * piece_channels_, staged.data());
      }
    });
  }

 private:
  void pack_piece(std::int64_t strip, std::int64_t channel, std::byte* staged) const {
    const std::int64_t within_group = strip % packed_.shape[1] * strip_width;
    const std::int64_t column = strip / packed_.shape[1] * columns_ + within_group;
    const std::int64_t width = std::min(strip_width, columns_ - within_group);
    const std::int64_t count = std::min(piece_channels_, channels_ - channel);
    std::byte* const destination = element_at(packed_, (strip * packed_.shape[2] + channel) * strip_width);
    // With one tap, the staged order is the packed one.
    const Plane rows{taps_ == 1 ? destination : staged, packed_.dtype, strip_width};
    const auto row_bytes = static_cast<std::size_t>(strip_width * itemsize(packed_.dtype));
    if (width < strip_width) std::memset(rows.data, 0, static_cast<std::size_t>(count * taps_) * row_bytes);

    const std::int64_t origin = column * weight_.strides[0] + channel * weight_.strides[1];
    if (has_dense_columns_) {
      copy_plane(rows, {element_at(weight_, origin), weight_.dtype, 1, weight_.strides[0]}, count * taps_, width);
    } else {
      Odometer position(tap_axes_);
      for (std::int64_t tap = 0; tap < taps_; ++tap, position.advance()) {
        copy_plane(
            {rows.at(tap, 0).data, rows.dtype, taps_ * strip_width},
            {element_at(weight_, origin + position.offset(0)), weight_.dtype, weight_.strides[1], weight_.strides[0]},
            count, width);
      }
    }
    if (scale_ != nullptr) multiply(reinterpret_cast<Row*>(rows.data), count * taps_, column, width);

    if (transform_ != nullptr) {
      for (std::int64_t index = 0; index < count; ++index) {
        transform_(reinterpret_cast<float*>(destination) + index * strip_width, channels_ * strip_width,
                   reinterpret_cast<float*>(staged) + index * taps_ * strip_width);
      }
    } else if (taps_ > 1) {
      const Plane to{destination, packed_.dtype, strip_width};
      for (std::int64_t tap = 0; tap < taps_; ++tap)
        copy_plane(to.at(tap * channels_, 0), {rows.at(tap, 0).data, rows.dtype, taps_ * strip_width}, count,
                   strip_width);
    }
  }

  void multiply(Row* rows, std::int64_t count, std::int64_t column, std::int64_t width) const {
    Row factors{};
    for (std::int64_t lane = 0; lane < width; ++lane)
      factors[static_cast<std::size_t>(lane)] =
          static_cast<const float*>(scale_->data)[(column + lane) * scale_->strides[0]];
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::size_t lane = 0; lane < strip_width; ++lane) rows[row][lane] *= factors[lane];
    }
  }

  const RawTensor& weight_;
  const RawTensor* scale_;
  const RawTensor& packed_;
  /// The output channels of one group.
  std::int64_t columns_;
  std::int64_t channels_;
  std::int64_t taps_;
  std::int64_t piece_channels_;
  decltype(TileTransforms::taps_to_points) transform_ = nullptr;
  LoopAxes tap_axes_;
  /// A column's channels and taps lie in row-major order.
  bool has_dense_columns_ = true;
};

}  // namespace

void pack_weight(const KernelCall& call) { Packer(call).run(call.context()); }

void restore_taps(float* to, const RawTensor& packed, const WinogradForm& form) {
  const std::int64_t length = packed.shape[2] / form.all_points() * strip_width;
  std::fill_n(to, packed.shape[1] * form.all_taps() * length, 0.0F);
  for (int tap = 0; tap < form.all_taps(); ++tap) {
    for (int point = 0; point < form.all_points(); ++point) {
      const auto share = static_cast<float>(share_of_point(form, tap, point));
      for (std::int64_t strip = 0; share != 0 && strip < packed.shape[1]; ++strip) {
        float* const sums = to + (strip * form.all_taps() + tap) * length;
        const float* const values =
            static_cast<const float*>(packed.data) + (strip * form.all_points() + point) * length;
        for (std::int64_t index = 0; index < length; ++index) sums[index] += share * values[index];
      }
    }
  }
}

}  // namespace tenslet::detail
