#include "onnx/export/translation.h"
#include "tenslet/creation.h"
#include "tenslet/nn/normalization_attributes.h"

namespace tenslet::detail::exporting {
namespace {

/// The weight and the bias, from input `first` on, with ones and zeros for those that are absent.
Terms affine_terms(Builder& out, const Site& site, const auto& attributes, std::size_t first, const Shape& shape) {
  const DType dtype = working_dtype(site.dtype());
  return {
      attributes.has_weight ? out.cast(site.input(first), dtype) : out.constant(ones(shape, dtype)),
      attributes.has_bias ? out.cast(site.input(site.input_count() - 1), dtype) : out.constant(zeros(shape, dtype))};
}

/// Scales and shifts `x` by the parameters that the op has, which are given more axes if there are any to add.
Term with_affine(Builder& out, const Site& site, const auto& attributes, std::size_t first, Term x, const Axes& added) {
  const auto combine = [&](std::string_view op, std::size_t input) {
    const Term parameter = out.cast(site.input(input), x.dtype);
    x = out.emit(op, {x, added.empty() ? parameter : out.emit("Unsqueeze", {parameter, out.integers(added)})});
  };
  if (attributes.has_weight) combine("Mul", first);
  if (attributes.has_bias) combine("Add", site.input_count() - 1);
  return x;
}

/// As [N, groups, elements].
Term grouped(Builder& out, const Site& site, std::int64_t groups) {
  std::int64_t elements = 1;
  for (std::size_t axis = 1; axis < site.shape().size(); ++axis) elements *= site.shape()[axis];
  if (elements == 0) site.refuse("of an empty tensor");
  return out.reshape(site.operand(), {site.shape()[0], groups, elements / groups});
}

Terms channel_moments(Builder& out, const Site& site) {
  const auto [groups, per_sample] = site.attributes<ChannelMomentsAttributes>();
  const Axes axes = per_sample ? Axes{2} : Axes{0, 2};
  const Term x = out.cast(grouped(out, site, groups), DType::float64);
  const Term mean = out.reduce("ReduceMean", x, axes, true);
  const Term centred = out.emit("Sub", {x, mean});
  const Term variance = out.reduce("ReduceMean", out.emit("Mul", {centred, centred}), axes, false);
  const Term exact = out.emit("Squeeze", {mean, out.integers(axes)});
  const Term rounded = out.cast(exact, promote_types(site.dtype(), DType::float32));
  return {rounded, out.emit("Sqrt", {variance}), out.emit("Sub", {exact, out.cast(rounded, DType::float64)})};
}

Term channel_norm(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<ChannelNormAttributes>();
  const NodeAttributes epsilon{{"epsilon", static_cast<float>(attributes.eps)}};
  const DType dtype = working_dtype(site.dtype());
  const std::int64_t channels = site.shape()[1];
  const std::int64_t groups = site.shape(1).back();
  const bool per_sample = site.rank(1) == 2;
  if (per_sample ? !attributes.own_moments : groups != channels) site.refuse("with given moments of groups");
  if (!per_sample) {
    const Terms affine = affine_terms(out, site, attributes, attributes.first_parameter(), {channels});
    const Term spread = out.cast(site.input(2), dtype);
    const Term variance = attributes.own_moments ? out.emit("Mul", {spread, spread}) : spread;
    return out.emit("BatchNormalization",
                    {site.operand(), affine[0], affine[1], out.cast(site.input(1), dtype), variance}, epsilon);
  }
  if (groups == channels && site.rank() > 2) {
    const Terms affine = affine_terms(out, site, attributes, attributes.first_parameter(), {channels});
    return out.emit("InstanceNormalization", {site.operand(), affine[0], affine[1]}, epsilon);
  }
  // The standard's GroupNormalization has a weight for each channel only from opset 21.
  const Term normalized = out.emit(
      "InstanceNormalization",
      {grouped(out, site, groups), out.constant(ones({groups}, dtype)), out.constant(zeros({groups}, dtype))}, epsilon);
  return with_affine(out, site, attributes, attributes.first_parameter(), out.reshape(normalized, site.shape()),
                     axis_range(1, site.rank() - 1));
}

Term layer_norm(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<LayerNormAttributes>();
  const std::int64_t first_axis = site.rank() - attributes.axis_count;
  if (attributes.centered) {
    Terms inputs = affine_terms(out, site, attributes, 1, Shape(site.shape().begin() + first_axis, site.shape().end()));
    if (!attributes.has_bias) inputs.pop_back();
    inputs.insert(inputs.begin(), site.operand());
    return out.emit("LayerNormalization", inputs,
                    {{"axis", first_axis}, {"epsilon", static_cast<float>(attributes.eps)}});
  }
  const Term x = out.cast(site.input(), promote_types(site.dtype(), DType::float32));
  const Term power = out.reduce("ReduceMean", out.emit("Mul", {x, x}), axis_range(first_axis, site.rank()), true);
  const Term normalized = out.emit("Div", {x, out.emit("Sqrt", {out.with_number("Add", power, attributes.eps)})});
  return with_affine(out, site, attributes, 1, normalized, {});
}

}  // namespace

void add_normalization_translators(Translators& translators) {
  translators["channel_moments"] = channel_moments;
  translators["channel_norm"] = channel_norm;
  translators["layer_norm"] = layer_norm;
}

}  // namespace tenslet::detail::exporting
