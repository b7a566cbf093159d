#include "ops/detection.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "core/call.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "tenslet/binary.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"

namespace tenslet::detail {
namespace {

void check_floating(const ShapeContext& context, std::string_view name, DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected floating {}, got {}", context.op(), name, dtype);
}

void check_shape(const ShapeContext& context, std::string_view name, const Shape& given, const Shape& expected) {
  if (given != expected) fail<ShapeError>("{}: expected {} of shape {}, got {}", context.op(), name, expected, given);
}

void non_max_suppression_rule(ShapeContext& context) {
  const auto& attributes = context.attributes<NonMaxSuppressionAttributes>();
  const Shape& scores = context.input(1).shape;
  check_real(context.op(), context.input(0).dtype);
  check_floating(context, "scores", context.input(1).dtype);
  if (scores.size() != 3 || scores[2] > INT32_MAX)
    fail<ShapeError>("{}: expected scores of shape [B, C, N], with N below 2^31, got {}", context.op(), scores);
  check_shape(context, "boxes", context.input(0).shape, {scores[0], scores[2], 4});
  if (!(attributes.iou_threshold >= 0 && attributes.iou_threshold <= 1))
    fail<ArgumentError>("{}: expected an iou_threshold from 0 to 1, got {}", context.op(), attributes.iou_threshold);
  context.promote_inputs(context.input(1).dtype, 0);
  context.add_output(DType::int32,
                     {scores[0], scores[1], std::clamp<std::int64_t>(attributes.most_boxes, 0, scores[2])});
  context.add_output(DType::int32, {scores[0], scores[1]});
}

/// Checks all but the first input, and returns the shape of the bins.
Shape checked_bins(const ShapeContext& context, const TensorSpec& pictures) {
  const auto& attributes = context.attributes<RoiAlignAttributes>();
  if (attributes.height < 1 || attributes.width < 1 || attributes.sampling_ratio < 0 ||
      !std::isfinite(attributes.spatial_scale)) {
    fail<ArgumentError>(
        "{}: expected at least one bin, a sampling_ratio of at least 0 and a finite scale, got {} by {}, {} and {}",
        context.op(), attributes.height, attributes.width, attributes.sampling_ratio, attributes.spatial_scale);
  }
  check_floating(context, "pictures", pictures.dtype);
  if (context.input(0).dtype != pictures.dtype)
    fail<DTypeError>("{}: expected a first input of {}, got {}", context.op(), pictures.dtype, context.input(0).dtype);
  if (pictures.shape.size() != 4 || pictures.shape[2] == 0 || pictures.shape[3] == 0)
    fail<ShapeError>("{}: expected pictures with pixels, [N, C, H, W], got shape {}", context.op(), pictures.shape);
  const TensorSpec& indices = context.input(2);
  if (!is_integer(indices.dtype))
    fail<DTypeError>("{}: expected integer batch indices, got {}", context.op(), indices.dtype);
  check_shape(context, "batch indices", indices.shape, {indices.size()});
  check_real(context.op(), context.input(1).dtype);
  check_shape(context, "regions", context.input(1).shape, {indices.size(), 4});
  return {indices.size(), pictures.shape[1], attributes.height, attributes.width};
}

void add_channels_last_output(ShapeContext& context, const Shape& shape) {
  context.add_output(context.input().dtype, shape, {4, 1, 3, 2});
}

void roi_align_rule(ShapeContext& context) {
  if (context.input_count() != 3 && context.input_count() != 4)
    fail<ArgumentError>("{}: expected 3 or 4 inputs, got {}", context.op(), context.input_count());
  const TensorSpec& pictures = context.input(context.input_count() == 4 ? 3 : 0);
  const Shape bins = checked_bins(context, pictures);
  check_shape(context, "pictures", context.input(0).shape, pictures.shape);
  add_channels_last_output(context, bins);
}

void roi_align_backward_rule(ShapeContext& context) {
  check_shape(context, "a gradient", context.input(0).shape, checked_bins(context, context.input(3)));
  add_channels_last_output(context, context.input(3).shape);
}

void roi_align_gradient(GradientContext& context);
void roi_align_backward_gradient(GradientContext& context);

constinit const OpDef non_max_suppression_op{"non_max_suppression", 2, non_max_suppression_rule};
constinit const OpDef roi_align_op{"roi_align",        OpDef::variadic, roi_align_rule,
                                   roi_align_gradient, Keep::inputs,    {.checks_values = true}};
constinit const OpDef roi_align_backward_op{
    "roi_align_backward",   4, roi_align_backward_rule, roi_align_backward_gradient, Keep::inputs,
    {.checks_values = true}};

/// Each of the two ops is linear in its first input, and is the other's adjoint.
void apply_adjoint(GradientContext& context, const OpDef& adjoint) {
  if (!context.needs(0)) return;
  const Tensor pictures = context.input(context.input_count() == 4 ? 3 : 0);
  context.set(0, apply_one(adjoint, context.attributes<RoiAlignAttributes>(),
                           {context.grad(), context.input(1).detach(), context.input(2), pictures.detach()}));
}

void roi_align_gradient(GradientContext& context) { apply_adjoint(context, roi_align_backward_op); }
void roi_align_backward_gradient(GradientContext& context) { apply_adjoint(context, roi_align_op); }

}  // namespace

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const NonMaxSuppressionAttributes& attributes) {
  register_detection();
  const TensorList results = apply(non_max_suppression_op, attributes, {boxes, scores});
  const Tensor numbers = results[0].slice(2, 0, max(results[1], all_axes, {.initial = 0}).item<std::int64_t>());
  const Tensor is_kept = numbers >= 0;
  const TensorList places = nonzero(is_kept);
  return stack({places[0], places[1], masked_select(numbers, is_kept).astype(DType::int64)}, 1);
}

Tensor roi_align(const Tensor& pictures, const Tensor& regions, const Tensor& indices,
                 const RoiAlignAttributes& attributes) {
  register_detection();
  return apply_one(roi_align_op, attributes, {pictures, regions.detach(), indices});
}

void register_detection_ops(KernelRegistry& registry) {
  for (const OpDef* op : {&non_max_suppression_op, &roi_align_op, &roi_align_backward_op}) registry.add(*op);
}

}  // namespace tenslet::detail
