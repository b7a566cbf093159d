// Views, and the other ops that only arrange elements.

#include <algorithm>
#include <limits>

#include "layout/padding.h"
#include "onnx/export/translation.h"
#include "ops/view_attributes.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::exporting {
namespace {

using Limits = std::numeric_limits<std::int64_t>;

/// The operands of one Slice node. Bounds stay as they were given, so that they hold for any extent.
class Slices {
 public:
  void add(std::int64_t axis, std::int64_t extent, Slice slice) {
    if (slice == Slice{}) return;
    // Going backwards from before the first element, Python takes nothing, and ONNX that element. Runtimes also read
    // the greatest integer as "to the end" in either direction.
    if (slice.step < 0 && (slice.start.value_or(0) < -extent || slice.stop >= std::numeric_limits<std::int32_t>::max()))
      slice = {0, 0};
    const bool forward = slice.step > 0;
    starts_.push_back(slice.start.value_or(forward ? 0 : -1));
    stops_.push_back(slice.stop.value_or(forward ? Limits::max() : Limits::min()));
    axes_.push_back(axis);
    steps_.push_back(std::clamp(slice.step, -largest_count, largest_count));
  }

  Term of(Builder& out, const Term& x) const {
    if (axes_.empty()) return x;
    return out.emit("Slice",
                    {x, out.integers(starts_), out.integers(stops_), out.integers(axes_), out.integers(steps_)});
  }

 private:
  Shape starts_;
  Shape stops_;
  Shape axes_;
  Shape steps_;
};

Term reshape(Builder& out, const Site& site) { return out.reshape(site.input(), site.output().shape); }

Term permute(Builder& out, const Site& site) {
  Axes order = site.attributes<views::Permute>().axes;
  for (std::int64_t& axis : order) axis = site.axis(axis);
  return out.transpose(site.input(), order);
}

Term flip(Builder& out, const Site& site) {
  Slices slices;
  for (const std::int64_t axis : site.attributes<views::Flip>().axes.value_or(axis_range(0, site.rank())))
    slices.add(site.axis(axis), 0, {.step = -1});
  return slices.of(out, site.input());
}

Term slice(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<views::SliceAxis>();
  const std::int64_t axis = site.axis(attributes.axis);
  Slices slices;
  slices.add(axis, site.shape()[static_cast<std::size_t>(axis)], attributes.slice);
  return slices.of(out, site.input());
}

Term selected_at(Builder& out, const Term& x, std::int64_t axis, std::int64_t position) {
  return out.gather(x, full({}, position, DType::int64), axis);
}

Term select(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<views::Select>();
  return selected_at(out, site.input(), site.axis(attributes.axis), attributes.index);
}

Term index(Builder& out, const Site& site) {
  const Index& items = site.attributes<views::BasicIndex>().items;
  const std::int64_t named = std::ranges::count_if(items, [](const IndexItem& item) {
    return std::holds_alternative<std::int64_t>(item) || std::holds_alternative<Slice>(item);
  });
  Term x = site.input();
  Slices slices;
  Axes new_axes;
  std::int64_t axis = 0;
  std::int64_t dropped = 0;
  for (const IndexItem& item : items) {
    if (const auto* const position = std::get_if<std::int64_t>(&item)) {
      x = selected_at(out, x, axis++ - dropped++, *position);
    } else if (const auto* const range = std::get_if<Slice>(&item)) {
      slices.add(axis - dropped, site.shape()[static_cast<std::size_t>(axis)], *range);
      ++axis;
    } else if (std::holds_alternative<NewAxis>(item)) {
      new_axes.push_back(axis - dropped + std::ssize(new_axes));
    } else {
      axis += site.rank() - named;
    }
  }
  x = slices.of(out, x);
  return new_axes.empty() ? x : out.emit("Unsqueeze", {x, out.integers(new_axes)});
}

/// With its two axes last and merged, a diagonal is every so many elements.
Term diagonal(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<views::Diagonal>();
  const std::int64_t row_axis = site.axis(attributes.axis1);
  const std::int64_t column_axis = site.axis(attributes.axis2);
  Axes order;
  for (const std::int64_t axis : axis_range(0, site.rank())) {
    if (axis != row_axis && axis != column_axis) order.push_back(axis);
  }
  order.push_back(row_axis);
  order.push_back(column_axis);
  Shape merged = site.output().shape;
  merged.back() = -1;
  const Term flat = out.reshape(out.transpose(site.input(), order), merged);
  const std::int64_t columns = site.shape()[static_cast<std::size_t>(column_axis)];
  const std::int64_t length = site.output().shape.back();
  const std::int64_t offset = length == 0 ? 0 : attributes.offset;
  const Term positions = out.with_number("Add", out.with_number("Mul", out.range(length), columns + 1),
                                         offset >= 0 ? offset : -offset * columns);
  return out.emit("Gather", {flat, positions}, {{"axis", site.rank() - 2}});
}

Term unfold(Builder& out, const Site& site) {
  const Windows& windows = site.attributes<views::Unfold>();
  const std::int64_t axis = site.axis(windows.axis);
  const std::int64_t count = site.output().shape[static_cast<std::size_t>(axis)];
  const Term starts = out.reshape(out.with_number("Mul", out.range(count), windows.step), {count, 1});
  const Term result =
      out.emit("Gather", {site.input(), out.emit("Add", {starts, out.range(windows.size)})}, {{"axis", axis}});
  Axes order = axis_range(0, site.rank() + 1);
  if (windows.window_last) std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return out.transpose(result, order);
}

Terms split(Builder& out, const Site& site) {
  const std::int64_t axis = site.axis(site.attributes<views::SplitAttributes>().axis);
  Shape extents;
  while (extents.size() < site.output_count())
    extents.push_back(site.output(extents.size()).shape[static_cast<std::size_t>(axis)]);
  return out.emit_several("Split", {site.input(), out.integers(extents)}, extents.size(), {{"axis", axis}});
}

Term concat(Builder& out, const Site& site) {
  Terms parts;
  while (parts.size() < site.input_count()) parts.push_back(out.cast(site.input(parts.size()), site.dtype()));
  return out.emit("Concat", parts, {{"axis", site.axis(site.attributes<AxisAttributes>().axis)}});
}

/// For what Pad lacks: wrapping, and reflecting more than once.
Term pad_by_gathering(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<PadAttributes>();
  Term x = site.input();
  for (std::size_t axis = 0; axis < site.shape().size(); ++axis) {
    const std::int64_t extent = site.shape()[axis];
    if (site.output().shape[axis] == extent) continue;
    std::vector<std::int64_t> sources;
    for (std::int64_t position = -attributes.before[axis]; position < extent + attributes.after[axis]; ++position)
      sources.push_back(padding_source(position, extent, attributes.mode));
    x = out.gather(x, tensor(std::move(sources)), static_cast<std::int64_t>(axis));
  }
  return x;
}

Term pad(Builder& out, const Site& site) {
  const auto& [before, after, mode, value] = site.attributes<PadAttributes>();
  if (site.output().shape == site.shape()) return site.input();
  bool is_standard = mode != PadMode::wrap;
  for (std::size_t axis = 0; mode == PadMode::reflect && axis < before.size(); ++axis)
    is_standard &= std::max(before[axis], after[axis]) < site.shape()[axis];
  if (!is_standard) return pad_by_gathering(out, site);
  Shape widths = before;
  for (const std::int64_t width : after) widths.push_back(width);
  const Term x = site.operand();
  if (mode == PadMode::constant)
    return out.emit("Pad", {x, out.integers(widths), out.constant(full({}, value, site.dtype()).astype(x.dtype))});
  return out.emit("Pad", {x, out.integers(widths)},
                  {{"mode", std::string(mode == PadMode::edge ? "edge" : "reflect")}});
}

Term arange(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<ArangeAttributes>();
  const bool is_integral = !is_floating(attributes.start.dtype()) && !is_floating(attributes.step.dtype());
  const Term steps = out.cast(out.range(attributes.count), is_integral ? DType::int64 : DType::float64);
  return out.with_number("Add", out.with_number("Mul", steps, attributes.step), attributes.start);
}

}  // namespace

void add_view_translators(Translators& translators) {
  translators["view"] = translators["reshape"] = reshape;
  translators["unfold"] = translators["sliding_window"] = unfold;
  translators["broadcast_to"] = [](Builder& out, const Site& site) {
    return out.expand(site.input(), site.output().shape);
  };
  translators["permute"] = permute;
  translators["flip"] = flip;
  translators["slice"] = slice;
  translators["select"] = select;
  translators["index"] = index;
  translators["diagonal"] = diagonal;
  translators["split"] = split;
  translators["concat"] = concat;
  translators["pad"] = pad;
  translators["arange"] = arange;
}

}  // namespace tenslet::detail::exporting
