#include "backends/cpu/products/prepacked/panels.h"

#include "backends/cpu/copy/plane.h"

namespace tenslet::detail {
namespace {

/// The cache block along the depth. A block of a float32 panel and the prefetched next one take a quarter of a level-2
/// cache of 1 MiB. A block of 16-bit weights is widened to float32 first, and stays in level 1.
std::int64_t most_depth(DType dtype) { return dtype == DType::float32 ? 512 : 64; }

/// A panel one strip short of the widest has a taller tile, which reads less of the level-2 cache for each product.
/// That pays unless it leaves a large share of the panels narrow. An even number of them suits most thread counts.
std::int64_t panel_count(std::int64_t strips, std::int64_t widest) {
  if (widest == 1 || strips <= 2 * widest) return divide_up(strips, widest);
  return round_up(divide_up(strips, widest - 1), 2);
}

}  // namespace

WeightPanels::WeightPanels(const RawTensor& packed, std::int64_t columns)
    : packed_(packed),
      kernel_(find_panel_kernel()),
      element_bytes_(itemsize(packed.dtype)),
      strip_bytes_(packed.shape[2] * strip_width * element_bytes_),
      columns_(columns),
      per_group_(panel_count(packed.shape[1], kernel_.strips)),
      strips_(divide_up(packed.shape[1], per_group_)),
      count_(packed.shape[0] * per_group_) {}

std::int64_t WeightPanels::scratch_bytes() const {
  return packed_.dtype == DType::float32 ? 0 : std::min(packed_.shape[2], most_depth(packed_.dtype)) * width() * 4;
}

WeightPanels::Panel WeightPanels::operator[](std::int64_t index) const {
  const std::int64_t group = index < per_group_ ? 0 : index / per_group_;
  const auto start = [&](std::int64_t panel) { return divide_up(panel * packed_.shape[1], per_group_); };
  const std::int64_t strip = start(index - group * per_group_);
  const std::int64_t end = std::min(start(index - group * per_group_ + 1) * strip_width, columns_);
  return {group, group * columns_ + strip * strip_width, end - strip * strip_width, group * packed_.shape[1] + strip};
}

void WeightPanels::multiply(const SegmentedRows& left, Place place, const Destination& to, Place next,
                            std::byte* scratch) const {
  // A piece of the depth is some whole segments, or a part of one.
  const std::int64_t length = balanced_part(left.length, most_depth(packed_.dtype), strip_width);
  const std::int64_t segments =
      left.segments == 1 ? 1
                         : balanced_part(left.segments, most_depth(packed_.dtype) / std::max<std::int64_t>(length, 1));
  const std::int64_t piece_segments = length < left.length ? 1 : segments;
  const std::int64_t end = place.depth + left.segments * left.length;

  PanelProduct product{left, nullptr, packed_.shape[2] * strip_width, to, false, {}};
  std::int64_t segment = 0;
  std::int64_t offset = 0;
  do {
    product.left.starts = left.starts + segment * left.stride;
    product.left.offset = left.offset + offset;
    product.left.segments = std::min(piece_segments, left.segments - segment);
    product.left.length = std::min(length, left.length - offset);
    const std::int64_t depth = product.left.segments * product.left.length;
    product.strips = reinterpret_cast<const float*>(address_of(place));
    if (packed_.dtype != DType::float32) {
      product.strips = reinterpret_cast<const float*>(scratch);
      product.strip_stride = depth * strip_width;
      for (std::int64_t strip = 0; strip * strip_width < to.columns; ++strip) {
        convert_row(scratch + strip * product.strip_stride * 4, DType::float32,
                    address_of({place.strip + strip, place.depth}), packed_.dtype, product.strip_stride);
      }
    }
    place.depth += depth;
    const bool is_last = place.depth == end;
    product.to.epilogue = is_last ? to.epilogue : nullptr;
    const Place wanted = is_last ? next : place;
    product.next = {};
    if (wanted.strip >= 0)
      product.next = {address_of(wanted), strip_bytes_, piece_segments * length * strip_width * element_bytes_};
    kernel_.multiply(product);

    // The residual comes with the first piece, so that the result may overwrite it.
    product.to.residual = nullptr;
    product.resumes = true;
    offset += length;
    if (offset >= left.length) {
      offset = 0;
      segment += piece_segments;
    }
  } while (place.depth < end);
}

}  // namespace tenslet::detail
