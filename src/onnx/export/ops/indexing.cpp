// Indexing by tensors, and writes to part of a tensor.

#include <algorithm>

#include "onnx/export/translation.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::exporting {
namespace {

Term indices_of(Builder& out, const Site& site, std::size_t input) { return out.cast(site.input(input), DType::int64); }

Axes inverse_of(const Axes& order) {
  Axes inverse = order;
  for (std::size_t axis = 0; axis < order.size(); ++axis)
    inverse[static_cast<std::size_t>(order[axis])] = static_cast<std::int64_t>(axis);
  return inverse;
}

/// A selection as GatherND and ScatterND take it, with the indexed axes first.
struct Coordinates {
  Coordinates(Builder& out, const Site& site, std::size_t first_index, std::int64_t position) {
    Shape shape;
    for (std::size_t input = first_index; input < site.input_count(); ++input)
      shape = broadcast_shapes(shape, site.shape(input));
    Terms columns;
    for (std::size_t input = first_index; input < site.input_count(); ++input)
      columns.push_back(out.emit("Unsqueeze", {out.expand(indices_of(out, site, input), shape), out.integers({-1})}));
    indices = out.emit("Concat", columns, {{"axis", std::int64_t{-1}}});

    for (const std::int64_t axis : site.attributes<IndexAttributes>().axes) source_order.push_back(site.axis(axis));
    selection_shape = shape;
    for (const std::int64_t axis : axis_range(0, site.rank())) {
      if (std::ranges::count(source_order, axis) > 0) continue;
      source_order.push_back(axis);
      selection_shape.push_back(site.shape()[static_cast<std::size_t>(axis)]);
    }
    selection_order = axis_range(0, std::ssize(selection_shape));
    std::rotate(selection_order.begin(), selection_order.begin() + shape.size(),
                selection_order.begin() + shape.size() + position);
    std::rotate(selection_shape.begin(), selection_shape.begin() + shape.size(),
                selection_shape.begin() + shape.size() + position);
  }

  Term indices;
  /// Brings the source's indexed axes to the front.
  Axes source_order;
  /// Moves the selection's axes from the front to where the op has them, which gives `selection_shape`.
  Axes selection_order;
  Shape selection_shape;
};

Term gather(Builder& out, const Site& site) {
  const auto& attributes = site.attributes<IndexAttributes>();
  const std::int64_t axis = site.axis(attributes.axes[0]);
  if (!attributes.position)
    return out.emit("GatherElements", {site.input(), indices_of(out, site, 1)}, {{"axis", axis}});
  if (attributes.axes.size() == 1 && attributes.position == axis)
    return out.emit("Gather", {site.input(), indices_of(out, site, 1)}, {{"axis", axis}});
  const Coordinates coordinates(out, site, 1, *attributes.position);
  const Term source = out.transpose(site.input(), coordinates.source_order);
  return out.transpose(out.emit("GatherND", {source, coordinates.indices}), coordinates.selection_order);
}

Term scatter(Builder& out, const Site& site, NodeAttributes reduction) {
  const auto& attributes = site.attributes<IndexAttributes>();
  if (!attributes.position) {
    reduction.push_back({"axis", site.axis(attributes.axes[0])});
    return out.emit("ScatterElements",
                    {site.operand(0), indices_of(out, site, 2), out.expand(site.operand(1), site.shape(2))},
                    std::move(reduction));
  }
  const Coordinates coordinates(out, site, 2, *attributes.position);
  const Term source = out.transpose(site.operand(0), coordinates.source_order);
  const Term values =
      out.transpose(out.expand(site.operand(1), coordinates.selection_shape), inverse_of(coordinates.selection_order));
  return out.transpose(out.emit("ScatterND", {source, coordinates.indices, values}, std::move(reduction)),
                       inverse_of(coordinates.source_order));
}

Term positions(Builder& out, const Site& site) {
  const Term shape = out.integers(site.shape());
  const Term count = out.emit("ReduceProd", {shape}, {{"keepdims", std::int64_t{0}}});
  return out.reshape(out.emit("Range", {out.number(0, DType::int64), count, out.number(1, DType::int64)}),
                     site.shape());
}

Term overwrite(Builder& out, const Site& site) {
  Terms flat;
  while (flat.size() < site.input_count()) flat.push_back(out.reshape(site.input(flat.size()), {-1}));
  return out.reshape(out.emit("ScatterElements", flat), site.shape());
}

}  // namespace

void add_indexing_translators(Translators& translators) {
  translators["gather"] = gather;
  translators["scatter"] = [](Builder& out, const Site& site) { return scatter(out, site, {}); };
  translators["scatter_add"] = [](Builder& out, const Site& site) {
    return scatter(out, site, {{"reduction", std::string("add")}});
  };
  translators["positions"] = positions;
  translators["overwrite"] = overwrite;
}

}  // namespace tenslet::detail::exporting
