#include "ops/detection.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

OpRow row(const char* name, std::size_t arity, double ulps, TensorFunction function) {
  return {.name = name,
          .arity = arity,
          .function = std::move(function),
          .takes = floating,
          .domain = {-1, 1},
          .ulps = ulps,
          .least_rank = 2,
          .needs_elements = true,
          .takes_complex = false};
}

/// Two pictures with the tensor's strides, whose channels are its first axis if it has three.
Tensor pictures_of(X x) {
  const Tensor picture = x.ndim() == 2 ? x.unsqueeze(0) : x;
  return picture.broadcast_to({2, picture.size(0), picture.size(1), picture.size(2)});
}

/// Regions that are inside the picture, across its edge, reversed, smaller than a pixel and far outside.
TensorList regions_in(X pictures) {
  const std::vector<float> corners{0.1F, 0.2F, 0.9F, 0.8F, -0.7F, 0.4F,  0.6F, 1.9F, 0.8F, 0.9F,
                                   0.3F, 0.1F, 0.5F, 0.5F, 0.51F, 0.52F, 4,    4,    5,    5};
  const Tensor extents = tensor(std::vector{pictures.size(3), pictures.size(2), pictures.size(3), pictures.size(2)});
  const DType dtype = pictures.dtype() == DType::float64 ? DType::float64 : DType::float32;
  return {(tensor(corners, {5, 4}) * extents * 2).astype(dtype), tensor(std::vector<std::int32_t>{1, 0, 1, 1, 0})};
}

TensorFunction aligned(RoiAlignAttributes attributes) {
  return [=](In in) {
    const Tensor pictures = pictures_of(in[0]);
    const TensorList regions = regions_in(pictures);
    return TensorList{detail::roi_align(pictures, regions[0], regions[1], attributes)};
  };
}

/// The backward op on a gradient cut from the input, and the forward op on that result, with fixed maxima.
TensorFunction there_and_back(RoiAlignAttributes attributes) {
  return [=](In in) {
    const Tensor pictures = pictures_of(in[0]);
    const TensorList regions = regions_in(pictures);
    const Tensor choosers = (arange(pictures.size()) * 7 % 23 - 8).reshape(pictures.shape()).astype(pictures.dtype());
    const Tensor gradient = pictures(0, Slice{}, Slice{0, 1}, Slice{0, 1})
                                .broadcast_to({5, pictures.size(1), attributes.height, attributes.width});
    const KernelRegistry& registry = KernelRegistry::global();
    return TensorList{
        apply(registry.op("roi_align_backward"), attributes, {gradient, regions[0], regions[1], choosers})[0],
        apply(registry.op("roi_align"), attributes, {pictures, regions[0], regions[1], choosers})[0]};
  };
}

TensorFunction suppressed(NonMaxSuppressionAttributes attributes) {
  return [=](In in) {
    const Tensor scores = pictures_of(in[0]).select(0, 0);
    const Tensor boxes = sin(arange(scores.size(0) * scores.size(2) * 4)).reshape({scores.size(0), -1, 4}) + 1;
    return apply(KernelRegistry::global().op("non_max_suppression"), attributes, {boxes, scores});
  };
}

}  // namespace

std::vector<OpRow> detection_rows() {
  detail::register_detection();
  const RoiAlignAttributes means{.height = 2, .width = 3, .spatial_scale = 0.5};
  const RoiAlignAttributes maxima{
      .height = 3, .width = 2, .sampling_ratio = 2, .spatial_scale = 0.5, .half_pixel = false, .takes_maxima = true};
  return {
      row("non_max_suppression", 1, 0, suppressed({.most_boxes = 100, .iou_threshold = 0.3F})),
      row("non_max_suppression centered", 1, 0, suppressed({3, 0.1F, 0.2F, true})),
      row("roi_align means", 1, 8, aligned(means)),
      row("roi_align reversed", 1, 8, aligned({.height = 2, .sampling_ratio = 3, .spatial_scale = 0.5})),
      row("roi_align maxima", 1, 4, aligned(maxima)),
      row("roi_align_backward means", 1, 16, there_and_back(means)),
      row("roi_align_backward maxima", 1, 16, there_and_back(maxima)),
  };
}

}  // namespace tenslet::testing
