#include "ops/partial_gradient.h"

#include <optional>

#include "core/tape.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "ops/strided.h"
#include "ops/views.h"

namespace tenslet::detail {
namespace {

/// The longest chain of views that a gradient skips through in one step. `x.t().select(0, i)` is a chain of two.
constexpr int most_skipped_views = 8;

/// Where a view's gradient goes: the region `part` of the gradient at `edge`, whose layout is `whole`.
struct Place {
  const Edge* edge;
  TensorSpec whole;
  ViewLayout part;
};

Place whole_of(const Node::Input& input) {
  const TensorSpec dense{input.spec.dtype, input.spec.shape, dense_strides(input.spec.shape, input.spec.strides)};
  return {&input.edge, dense, {dense.shape, dense.strides}};
}

std::optional<Place> place_of_output(GradientSums& sums, const Node& view, int depth);

/// Follows a chain of views towards its base, skipping the views whose own gradients nobody will read.
Place place_of(GradientSums& sums, const Node::Input& input, int depth) {
  const Node& maker = *input.edge.node;
  if (depth > 0 && maker.op != nullptr && maker.op->flags.view && !sums.is_observed(input.edge)) {
    if (std::optional<Place> place = place_of_output(sums, maker, depth - 1)) return std::move(*place);
  }
  return whole_of(input);
}

std::optional<Place> place_of_output(GradientSums& sums, const Node& view, int depth) {
  if (std::optional<ViewLayout> region = region_of_as_strided(view)) {
    Place place = whole_of(view.inputs[0]);
    place.part = std::move(*region);
    return place;
  }
  if (!is_plain_view(*view.op)) return std::nullopt;
  Place place = place_of(sums, view.inputs[0], depth);
  const std::optional<ViewLayout> layout =
      layout_of_view(*view.op, view.attributes, {place.whole.dtype, place.part.shape, place.part.strides});
  if (!layout) return std::nullopt;
  place.part = {layout->shape, layout->strides, place.part.offset + layout->offset};
  return place;
}

bool is_distinct(const ViewLayout& layout) { return is_clearly_distinct(layout.shape, layout.strides); }

/// Replaces a gradient with a copy, unless it is laid out as `dense` and may be written.
void make_writable(Tensor& gradient, const TensorSpec& dense) {
  const bool is_variable = gradient.requires_grad() && gradient.is_leaf();
  if (is_exclusive(gradient) && !is_variable && same_steps(dense.shape, dense.strides, gradient.strides())) return;
  Tensor copy = allocate_tensor(dense, gradient.device(), "backward");
  copy.assign(gradient);
  gradient = std::move(copy);
}

void add_at(Tensor& sum, const Place& place, const Tensor& gradient) {
  const ViewLayout& part = place.part;
  if (!sum.defined()) {
    sum = strided_view(scatter_strided(gradient, part.strides, part.offset, place.whole.size()),
                       {place.whole.shape, place.whole.strides});
    return;
  }
  if (gradient.size() == 0) return;
  make_writable(sum, place.whole);
  if (is_distinct(part)) {
    strided_view(sum, part) += gradient;
    return;
  }
  const OffsetRange span = checked_span("backward", part.shape, part.strides);
  const std::int64_t count = span.high - span.low + 1;
  strided_view(sum, {{count}, {1}, part.offset + span.low}) +=
      scatter_strided(gradient, part.strides, -span.low, count);
}

}  // namespace

bool is_dense(const TensorSpec& spec) {
  return same_steps(spec.shape, spec.strides, dense_strides(spec.shape, spec.strides));
}

void partial_view_gradient(GradientContext& context) {
  PassContext& pass = PassContext::of(context);
  std::optional<Place> place = place_of_output(pass.sums, *pass.node(), most_skipped_views);
  // If the chain has a broadcast, skip no views: the broadcast's own gradient rule is faster and more accurate.
  if (place && !is_distinct(place->part)) place = place_of_output(pass.sums, *pass.node(), 0);
  if (!place) return;
  add_at(pass.sums.sum_at(*place->edge), *place, context.grad());
  pass.has_added = true;
}

Tensor gradient_so_far(GradientContext& context) {
  PassContext& pass = PassContext::of(context);
  const Place place = place_of(pass.sums, pass.node()->inputs[0], most_skipped_views);
  Tensor& sum = pass.sums.sum_at(*place.edge);
  if (!sum.defined() || !is_distinct(place.part)) return {};
  make_writable(sum, place.whole);
  pass.has_added = true;
  return strided_view(sum, place.part);
}

Tensor take_arrived_gradient(GradientContext& context) {
  PassContext& pass = PassContext::of(context);
  const Edge output{pass.node(), 0};
  Tensor gradient = context.grad();
  if (!pass.sums.is_observed(output)) pass.sums.sum_at(output) = Tensor();
  make_writable(gradient, whole_of(pass.node()->inputs[0]).whole);
  return gradient;
}

}  // namespace tenslet::detail
