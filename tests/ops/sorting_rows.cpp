#include <tenslet/sorting.h>

#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

/// A row for an op that takes every real dtype, along an axis that must exist.
OpRow ordered(const char* name, std::size_t arity, TensorFunction function) {
  return {.name = name, .arity = arity, .function = std::move(function), .least_rank = 1, .takes_complex = false};
}

TensorFunction along(Tensor (*function)(X, std::int64_t, const SortOptions&), std::int64_t axis, bool descending) {
  return [=](In in) { return TensorList{function(in[0], axis, {.descending = descending})}; };
}

/// The best element in every `share`, rounded up.
TensorFunction best(std::int64_t share, std::int64_t axis, bool largest) {
  return [=](In in) {
    const auto [values, indices] = top_k(in[0], (in[0].size(axis) + share - 1) / share, axis, {.largest = largest});
    return TensorList{values, indices};
  };
}

TensorList search_sorted_copy(In in) { return {searchsorted(sort(in[0].flatten()), in[1])}; }

TensorList search_through_sorter(In in) {
  const Tensor flat = in[0].flatten();
  return {searchsorted(flat, in[1], {.side = Side::right, .sorter = argsort(flat)})};
}

}  // namespace

std::vector<OpRow> sorting_rows() {
  return {
      ordered("sort last", 1, along(sort, -1, false)),
      ordered("sort first descending", 1, along(sort, 0, true)),
      ordered("argsort first", 1, along(argsort, 0, false)),
      ordered("argsort last descending", 1, along(argsort, -1, true)),
      ordered("top_k last", 1, best(10, -1, true)),
      ordered("top_k first least", 1, best(2, 0, false)),
      ordered("searchsorted left", 2, search_sorted_copy),
      ordered("searchsorted right", 2, search_through_sorter),
  };
}

}  // namespace tenslet::testing
