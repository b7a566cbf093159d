// The operators that pick elements by their values.

#include <array>

#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"
#include "tenslet/sorting.h"

namespace tenslet::detail::onnx {
namespace {

std::optional<std::int64_t> optional_axis(const NodeCall& node) {
  return node.has("axis") ? std::optional(node.integer("axis")) : std::nullopt;
}

TensorList lower_compress(const NodeCall& node) {
  return {take(node.input(), nonzero(input_of_rank(node, 1, 1))[0], optional_axis(node))};
}

TensorList lower_non_zero(const NodeCall& node) {
  const Tensor& x = node.input();
  if (x.ndim() == 0) return {zeros({0, count_nonzero(x).item<std::int64_t>()}, DType::int64)};
  return {stack(nonzero(x))};
}

/// An integer for each slice along an axis, in the slices' lexicographic order. Neighbouring columns of ranks are
/// merged until one is left.
Tensor slice_ranks(const Tensor& x, std::int64_t axis) {
  const std::int64_t count = x.size(axis);
  if (x.size() == 0) return zeros({count}, DType::int64);
  Tensor ranks = unique_inverse(moveaxis(x.detach(), axis, 0).reshape({count, -1})).inverse_indices;
  while (ranks.size(1) > 1) {
    const Tensor even = pad(ranks, {{0, 0}, {0, ranks.size(1) % 2}});
    const Tensor pairs = even.slice(1, 0, std::nullopt, 2) * ranks.size() + even.slice(1, 1, std::nullopt, 2);
    ranks = unique_inverse(pairs).inverse_indices;
  }
  return ranks.flatten();
}

TensorList lower_unique(const NodeCall& node) {
  const Tensor& x = node.input();
  const std::optional<std::int64_t> axis = optional_axis(node);
  UniqueAllResult found = unique_all(axis ? slice_ranks(x, *axis) : x.flatten());
  if (!node.flag("sorted", true)) {
    const Tensor order = argsort(found.indices);
    found.indices = take(found.indices, order);
    found.inverse_indices = take(argsort(order), found.inverse_indices);
    found.counts = take(found.counts, order);
  }
  return {take(x, found.indices, axis), found.indices, found.inverse_indices, found.counts};
}

TensorList lower_top_k(const NodeCall& node) {
  const std::int64_t count = node.opset() >= 10 ? integer_input(node, 1) : node.integer("k");
  const TopKResult top = top_k(node.input(), count, node.integer("axis", -1), {.largest = node.flag("largest", true)});
  return {top.values, top.indices};
}

constexpr auto operators = std::to_array<Operator>({
    {"Compress", lower_compress, true},
    {"NonZero", lower_non_zero, true},
    {"TopK", lower_top_k},
    {"Unique", lower_unique, true},
});

}  // namespace

OperatorTable searching_operators() { return operators; }

}  // namespace tenslet::detail::onnx
