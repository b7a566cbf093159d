#include "backends/cpu/detection/geometry.h"

#include <cmath>

#include "backends/cpu/copy/plane.h"
#include "base/fail.h"
#include "tenslet/detection_attributes.h"

namespace tenslet::detail::detection {
namespace {

/// Far more than any picture has pixels along a side; it bounds the work for a box of absurd size.
constexpr double most_samples = 1 << 20;

RegionSide side_of(const RoiAlignAttributes& attributes, double from, double to, std::int64_t bins,
                   std::int64_t extent) {
  // The length decides the number of samples, so it is found in float32, as ONNX Runtime finds it.
  const auto scaled = [&](double value) {
    return Scalar(value * attributes.spatial_scale).as<float>() - (attributes.half_pixel ? 0.5F : 0);
  };
  const double length = scaled(to) - scaled(from);
  if (!std::isfinite(length)) fail<ArgumentError>("roi_align: expected a finite region, got {} to {}", from, to);
  const double bin_length = (attributes.half_pixel ? length : std::max(length, 1.0)) / static_cast<double>(bins);
  const double samples = attributes.sampling_ratio > 0 ? static_cast<double>(attributes.sampling_ratio)
                                                       : std::max(std::ceil(bin_length), 0.0);
  if (const double total = samples * static_cast<double>(bins); total > most_samples)
    fail<ArgumentError>("roi_align: expected at most {} samples along a side of a region, got {}", most_samples, total);
  return {scaled(from), bin_length, static_cast<std::int64_t>(samples), extent};
}

}  // namespace

std::array<Neighbour, 2> RegionSide::neighbours(std::int64_t bin, std::int64_t sample) const {
  const double position =
      start + (static_cast<double>(bin * samples + sample) + 0.5) * bin_length / static_cast<double>(samples);
  const auto last = static_cast<double>(extent - 1);
  const bool is_outside = position < -1 || position > last + 1;
  const double inside = std::clamp(position, 0.0, last);
  const auto low = static_cast<std::int64_t>(inside);
  const double fraction = inside - static_cast<double>(low);
  return {{{low, is_outside ? 0 : 1 - fraction}, {std::min(low + 1, extent - 1), is_outside ? 0 : fraction}}};
}

std::vector<Region> checked_regions(const KernelCall& call) {
  const auto& attributes = call.attributes<RoiAlignAttributes>();
  const Shape& pictures = call.input(call.input_count() == 4 ? 3 : 0).shape;
  const RawTensor& corners = call.input(1);
  const RawTensor& indices = call.input(2);
  std::vector<Region> regions;
  regions.reserve(static_cast<std::size_t>(indices.size()));
  for (std::int64_t row = 0; row < indices.shape[0]; ++row) {
    const Scalar index = Scalar::load(indices.dtype, element_at(indices, row * indices.strides[0]));
    if (index.as<std::uint64_t>() >= static_cast<std::uint64_t>(pictures[0]))
      fail<IndexError>("roi_align: expected a batch index from 0 to {}, got {}", pictures[0] - 1, index);
    const auto corner = [&](std::int64_t column) {
      return Scalar::load(corners.dtype, element_at(corners, row * corners.strides[0] + column * corners.strides[1]))
          .as<double>();
    };
    regions.push_back({index.as<std::int64_t>(),
                       side_of(attributes, corner(1), corner(3), attributes.height, pictures[2]),
                       side_of(attributes, corner(0), corner(2), attributes.width, pictures[3])});
  }
  return regions;
}

}  // namespace tenslet::detail::detection
