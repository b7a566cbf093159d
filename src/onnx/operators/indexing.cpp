// Gathers and scatters.

#include "tenslet/indexing.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "core/trace.h"
#include "layout/shape.h"
#include "onnx/operators/input_checks.h"
#include "ops/gather.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/manipulation.h"
#include "tenslet/sorting.h"

namespace tenslet::detail::onnx {
namespace {

TensorList lower_gather(const NodeCall& node) {
  const Tensor& indices = node.input(1);
  const std::int64_t axis = node.integer("axis", 0);
  // Exporters write `x[i]` this way. It is a view, unless reading the index would tie a trace to its value, or
  // wait for a device.
  if (indices.ndim() == 0 && is_signed_integer(indices.dtype()) && !is_placeholder(indices) && !is_off_cpu(indices))
    return {node.input().select(axis, indices.item<std::int64_t>())};
  return {take(node.input(), indices, axis)};
}

TensorList lower_gather_elements(const NodeCall& node) {
  return {gather(node.input(0), node.input(1), node.integer("axis", 0))};
}

/// Selects by the coordinates along the last axis of `indices`, whose first `batch_axes` run along those of `x`.
Selector coordinate_selector(const NodeCall& node, std::int64_t batch_axes) {
  const Tensor& x = node.input(0);
  const Tensor& indices = node.input(1);
  if (batch_axes < 0 || batch_axes >= indices.ndim() || indices.size(-1) < 1 ||
      indices.size(-1) > x.ndim() - batch_axes ||
      !std::equal(x.shape().begin(), x.shape().begin() + batch_axes, indices.shape().begin())) {
    fail<ShapeError>("indices of shape {} hold no coordinates in shape {}, with {} batch axes", indices.shape(),
                     x.shape(), batch_axes);
  }
  Selector selector{{.axes = {}, .caller = node.node().op_type}, {}};
  for (std::int64_t axis = 0; axis < batch_axes + indices.size(-1); ++axis) {
    selector.attributes.axes.push_back(axis);
    if (axis >= batch_axes) {
      selector.indices.push_back(indices.select(-1, axis - batch_axes));
      continue;
    }
    Shape extents{x.size(axis)};
    extents.resize(static_cast<std::size_t>(indices.ndim() - 1 - axis), 1);
    selector.indices.push_back(arange(x.size(axis)).view(extents));
  }
  return selector;
}

TensorList lower_gather_nd(const NodeCall& node) {
  return {coordinate_selector(node, node.integer("batch_dims", 0)).read(node.input())};
}

using Combine = Tensor (*)(Operand, Operand);

/// Combines each row of `updates` into the row of `x` at its position. Sorting brings the updates of one row together,
/// and a segmented prefix scan leaves their combination in the last of them, which is the one that a scatter stores.
Tensor combined_rows(const Tensor& x, const Tensor& positions, const Tensor& updates, Combine combine) {
  const Tensor order = argsort(positions);
  const Tensor sorted = take(positions, order);
  Tensor values = take(updates, order, 0);
  for (std::int64_t distance = 1; distance < sorted.size(); distance *= 2) {
    const Tensor same_row = (sorted.slice(0, distance) == sorted.slice(0, 0, -distance)).unsqueeze(1);
    const Tensor later = values.slice(0, distance);
    values =
        concat({values.slice(0, 0, distance), where(same_row, combine(values.slice(0, 0, -distance), later), later)});
  }
  const Selector rows{{}, {sorted}};
  return rows.stored(x, combine(rows.read(x), values));
}

/// Scatters input 2, with the node's reduction. The selector picks whole blocks of the axes after `leading_axes`.
Tensor scattered(const NodeCall& node, const Selector& selector, std::size_t leading_axes) {
  const Tensor& x = node.input();
  const Tensor& updates = matching_input(node, 2);
  const std::size_t reduction = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (reduction == 1) return selector.added(x, updates);
  if (reduction == 0 || x.size() == 0 || updates.size() == 0) return selector.stored(x, updates);

  constexpr std::array<Combine, 3> combinations{multiply, maximum, minimum};
  const Shape leading(x.shape().begin(), x.shape().begin() + leading_axes);
  const std::int64_t rows = checked_size(node.node().op_type, leading);
  const Tensor positions = selector.read(arange(rows).view(leading)).flatten();
  return combined_rows(x.reshape({rows, -1}), positions, updates.reshape({positions.size(), -1}),
                       combinations[reduction - 2])
      .reshape(x.shape());
}

void check_updates(const Tensor& updates, const Shape& expected) {
  if (updates.shape() != expected) fail<ShapeError>("expected updates of shape {}, got {}", expected, updates.shape());
}

TensorList lower_scatter_elements(const NodeCall& node) {
  const std::string& op = node.node().op_type;
  const std::size_t rank = node.input().shape().size();
  const auto axis = static_cast<std::int64_t>(normalize_axis(op, node.integer("axis", 0), rank));
  check_updates(node.input(2), node.input(1).shape());
  return {scattered(node, {{.axes = {axis}, .position = std::nullopt, .caller = op}, {node.input(1)}}, rank)};
}

TensorList lower_scatter_nd(const NodeCall& node) {
  const Selector selector = coordinate_selector(node, 0);
  const Shape& shape = node.input().shape();
  Shape expected = selector.indices[0].shape();
  for (std::size_t axis = selector.indices.size(); axis < shape.size(); ++axis) expected.push_back(shape[axis]);
  check_updates(node.input(2), expected);
  return {scattered(node, selector, selector.indices.size())};
}

TensorList lower_tensor_scatter(const NodeCall& node) {
  const Tensor& cache = node.input();
  const Tensor& update = matching_input(node, 1);
  const std::size_t index = normalize_axis("TensorScatter", node.integer("axis", -2), cache.shape().size());
  if (index == 0) fail<IndexError>("expected a sequence axis other than the batch axis, 0");
  const auto axis = static_cast<std::int64_t>(index);
  Shape expected = cache.shape();
  if (update.ndim() == cache.ndim()) expected[index] = std::min(expected[index], update.size(axis));
  check_updates(update, expected);

  Tensor positions = arange(update.size(axis));
  if (node.has_input(2)) {
    const Tensor& starts = input_of_rank(node, 2, 1);
    if (starts.size() != cache.size(0))
      fail<ShapeError>("expected a write index for each of {} samples, got {}", cache.size(0), starts.size());
    positions = starts.unsqueeze(1) + positions;
  }
  if (node.choice("mode", {"linear", "circular"}) == 1) positions = positions % cache.size(axis);
  const Selector selector{{.axes = {0, axis}, .caller = "TensorScatter"},
                          {arange(cache.size(0)).unsqueeze(1), positions}};
  return {selector.stored(cache, moveaxis(update, axis, 1))};
}

constexpr auto operators = std::to_array<Operator>({
    {"Gather", lower_gather},
    {"GatherElements", lower_gather_elements},
    {"GatherND", lower_gather_nd},
    {"Scatter", lower_scatter_elements},
    {"ScatterElements", lower_scatter_elements},
    {"ScatterND", lower_scatter_nd},
    {"TensorScatter", lower_tensor_scatter},
});

}  // namespace

OperatorTable indexing_operators() { return operators; }

}  // namespace tenslet::detail::onnx
