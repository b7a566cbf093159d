// Convolution, pooling and interpolation of images.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "io/quoting.h"
#include "onnx/paddle/translation.h"
#include "tenslet/creation.h"

namespace tenslet::detail::paddle {
namespace {

/// Adaptive pooling takes a few nodes for each row and column of its result.
constexpr std::int64_t most_adaptive_windows = 1024;

bool is_channels_last(OpTranslation& step, std::string_view attribute) {
  const std::string layout = step.word(attribute, "NCHW");
  if (layout != "NCHW" && layout != "NHWC" && layout != "AnyLayout")
    throw UnsupportedUse(text("the layout {}", legible(layout)));
  return layout == "NHWC";
}

/// Applies `function`, which takes and gives images with their channels first, to the images in a slot.
Term on_images(OpTranslation& step, std::string_view slot, std::string_view layout,
               Term (*function)(OpTranslation&, const Term&)) {
  const Term x = step.input(slot);
  if (x.rank != 4) throw UnsupportedUse(text("an input of rank {}", x.rank));
  if (!is_channels_last(step, layout)) return function(step, x);
  return step.transpose(function(step, step.transpose(x, {0, 3, 1, 2})), {0, 2, 3, 1});
}

/// A positive height and width, which are 1 if the attribute is absent.
Shape read_pair(OpTranslation& step, std::string_view name) {
  Shape pair = step.integer_list(name);
  if (pair.empty()) return {1, 1};
  if (pair.size() != 2 || pair[0] < 1 || pair[1] < 1)
    step.damaged(text("expected two positive {}, got {}", name, pair));
  return pair;
}

struct Padding {
  /// Top, left, bottom and right; nothing for as much as keeps the size.
  std::optional<Shape> sides;

  onnx::Attribute attribute() const {
    if (sides) return {"pads", *sides};
    return {"auto_pad", std::string("SAME_UPPER")};
  }
};

Padding read_padding(OpTranslation& step) {
  const std::string algorithm = step.word("padding_algorithm", "EXPLICIT");
  const Shape given = step.integer_list("paddings");
  if (algorithm == "SAME") return {};
  if (algorithm == "VALID" || given.empty()) return {Shape{0, 0, 0, 0}};
  if (algorithm != "EXPLICIT") step.damaged(text("its padding_algorithm is {}", in_quotes(algorithm)));
  if (std::ranges::min(given) < 0) throw UnsupportedUse("negative padding");
  if (given.size() == 2) return {Shape{given[0], given[1], given[0], given[1]}};
  if (given.size() == 4) return {Shape{given[0], given[2], given[1], given[3]}};
  step.damaged(text("expected two or four paddings, got {}", given));
}

Term convolve(OpTranslation& step, const Term& x) {
  const Padding padding = read_padding(step);
  const Shape dilations = read_pair(step, "dilations");
  // Paddle drops the dilation when the padding is SAME.
  std::vector<onnx::Attribute> attributes{{"strides", read_pair(step, "strides")},
                                          {"dilations", padding.sides ? dilations : Shape{1, 1}},
                                          {"group", step.integer("groups", 1)},
                                          padding.attribute()};
  const bool is_transposed = step.type().ends_with("_transpose");
  if (is_transposed) {
    if (!padding.sides) throw UnsupportedUse("SAME padding");
    if (const Shape extra = step.integer_list("output_padding"); !extra.empty())
      attributes.push_back({"output_padding", extra});
  }
  return step.emit(is_transposed ? "ConvTranspose" : "Conv", {x, step.input("Filter")}, std::move(attributes));
}

void convolution(OpTranslation& step) { step.output("Output", on_images(step, "Input", "data_format", convolve)); }

/// Averages one axis, of extent n, in `count` windows. Window i runs from floor(i n / count) to ceil((i + 1) n /
/// count).
Term pool_axis(OpTranslation& step, const Term& x, std::int64_t axis, std::int64_t count) {
  if (count > most_adaptive_windows) throw UnsupportedUse(text("more than {} adaptive windows", most_adaptive_windows));
  const Term extent = step.extents(x, axis, axis + 1);
  const auto bounds = [&](std::int64_t first, std::int64_t rounding) {
    const Term products = step.emit("Mul", {step.constant(arange(first, first + count)), extent});
    const Term quotients =
        step.emit("Div", {step.emit("Add", {products, step.integers({rounding})}), step.integers({count})});
    return step.emit_several("Split", {quotients}, static_cast<std::size_t>(count));
  };
  const std::vector<Term> starts = bounds(0, 0);
  const std::vector<Term> stops = bounds(1, count - 1);
  const Term axes = step.integers({axis});
  std::vector<Term> windows;
  for (std::size_t index = 0; index < starts.size(); ++index) {
    const Term window = step.emit("Slice", {x, starts[index], stops[index], axes});
    windows.push_back(step.emit("ReduceMean", {window}, {{"axes", Shape{axis}}}));
  }
  return step.emit("Concat", windows, {{"axis", axis}});
}

Term pool(OpTranslation& step, const Term& x) {
  const std::string kind = step.word("pooling_type");
  if (kind != "max" && kind != "avg") throw UnsupportedUse(text("the pooling_type {}", in_quotes(kind)));
  const bool is_max = kind == "max";
  const bool is_global = step.flag("global_pooling");
  if (const bool is_adaptive = step.flag("adaptive"); is_global || is_adaptive) {
    step.ignore({"ksize", "strides", "paddings", "padding_algorithm", "ceil_mode", "exclusive"});
    // Paddle's own kernel for maxima passes over `adaptive`, so what such a program means is in doubt.
    if (is_max && !is_global) throw UnsupportedUse("adaptive maxima");
    const Shape counts = is_global ? Shape{1, 1} : read_pair(step, "ksize");
    if (counts == Shape{1, 1}) return step.emit(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {x});
    return pool_axis(step, pool_axis(step, x, 2, counts[0]), 3, counts[1]);
  }

  const Shape window = read_pair(step, "ksize");
  const Shape strides = read_pair(step, "strides");
  const Padding padding = read_padding(step);
  const bool rounds_up = step.flag("ceil_mode");
  const bool counts_padding = !step.flag("exclusive", true) && !is_max;
  if (!padding.sides && (rounds_up || counts_padding))
    throw UnsupportedUse("SAME padding that is rounded up or counted");
  for (std::size_t axis = 0; padding.sides && axis < 2; ++axis) {
    const std::int64_t after = (*padding.sides)[axis + 2];
    // Paddle keeps a last window that holds no element, and takes the padding after an axis to be that before it.
    if (rounds_up && after > window[axis] - strides[axis])
      throw UnsupportedUse("ceil_mode and windows that may be empty");
    if (counts_padding && after != (*padding.sides)[axis]) throw UnsupportedUse("uneven padding that is counted");
  }
  std::vector<onnx::Attribute> attributes{{"kernel_shape", window},
                                          {"strides", strides},
                                          {"ceil_mode", std::int64_t{rounds_up ? 1 : 0}},
                                          padding.attribute()};
  if (counts_padding) attributes.push_back({"count_include_pad", std::int64_t{1}});
  return step.emit(is_max ? "MaxPool" : "AveragePool", {x}, std::move(attributes));
}

void pooling(OpTranslation& step) { step.output("Out", on_images(step, "X", "data_format", pool)); }

/// The two inputs of Resize that may give the result's size. One of them is left out.
struct ResizeTarget {
  Term scales = {};
  Term sizes = {};
};

ResizeTarget read_target(OpTranslation& step, const Term& x, bool aligns_corners) {
  const auto sized = [&](const Term& size) {
    return ResizeTarget{.sizes = step.emit("Concat", {step.extents(x, 0, 2), size}, {{"axis", std::int64_t{0}}})};
  };
  const bool is_first_version = !step.type().ends_with("_v2");
  const std::vector<double> factors = step.real_list("scale");
  const bool is_scaled = !factors.empty() && factors.front() > 0;
  const Shape size{step.integer("out_h", 0), step.integer("out_w", 0)};
  step.ignore({"out_d"});
  if (step.has_input("SizeTensor")) return sized(step.joined_input("SizeTensor"));
  if (step.has_input("OutSize")) {
    if (is_scaled && !is_first_version) throw UnsupportedUse("both a size and a scale");
    return sized(step.joined_input("OutSize"));
  }
  if (!is_scaled) return sized(step.integers(size));

  if (factors.size() > 2) step.damaged("expected one or two scales");
  const auto height = static_cast<float>(factors.front());
  const auto width = static_cast<float>(factors.back());
  // These place their samples by the ratio of the rounded extents, which only a whole factor is equal to.
  if ((is_first_version || aligns_corners) && (height != std::floor(height) || width != std::floor(width))) {
    const Term extents = step.cast(step.extents(x, 2, 4), DType::float32);
    return sized(step.cast(step.emit("Mul", {extents, step.constant(tensor({height, width}))}), DType::int64));
  }
  return {.scales = step.constant(tensor({1.F, 1.F, height, width}))};
}

Term resize(OpTranslation& step, const Term& x) {
  const std::string method = step.word("interp_method", step.type().starts_with("nearest") ? "nearest" : "bilinear");
  if (method != "nearest" && method != "bilinear") throw UnsupportedUse(text("the method {}", legible(method)));
  const bool is_nearest = method == "nearest";
  const bool aligns_corners = step.flag("align_corners", true);
  const bool aligns_centres = step.integer("align_mode", 1) == 0 && !is_nearest;
  std::string placing = aligns_centres ? "pytorch_half_pixel" : "asymmetric";
  if (aligns_corners) placing = "align_corners";
  const ResizeTarget target = read_target(step, x, aligns_corners);
  std::vector<Term> inputs{x, {}, target.scales};
  if (!target.sizes.name.empty()) inputs.push_back(target.sizes);
  return step.emit("Resize", inputs,
                   {{"mode", std::string(is_nearest ? "nearest" : "linear")},
                    {"coordinate_transformation_mode", placing},
                    {"nearest_mode", std::string(aligns_corners ? "round_prefer_ceil" : "floor")}});
}

void interpolation(OpTranslation& step) { step.output("Out", on_images(step, "X", "data_layout", resize)); }

constexpr auto translators = std::to_array<Translator>({
    {"bilinear_interp", interpolation},
    {"bilinear_interp_v2", interpolation},
    {"conv2d", convolution},
    {"conv2d_transpose", convolution},
    {"depthwise_conv2d", convolution},
    {"depthwise_conv2d_transpose", convolution},
    {"nearest_interp", interpolation},
    {"nearest_interp_v2", interpolation},
    {"pool2d", pooling},
});

}  // namespace

std::span<const Translator> spatial_translators() { return translators; }

}  // namespace tenslet::detail::paddle
