#include "ops/check_range.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

using namespace indexing;

/// Some indices, negative and repeated ones too, for an axis with elements.
Tensor indices_for(std::int64_t extent) { return tensor({extent - 1, -extent, extent / 2, extent - 1}, {2, 2}); }

/// An index along an axis for each element of `x`, with repeats.
Tensor paired_with(X x, std::int64_t axis) {
  Generator source(5);
  return random::integers(-x.size(axis), x.size(axis), x.shape(), {DType::int16, &source});
}

Tensor mask_for(const Shape& shape) {
  Generator source(6);
  return random::integers(0, 2, shape, {.generator = &source}) == 0;
}

OpRow of_two(const char* name, std::size_t rank, double ulps, Tensor (*function)(X, X)) {
  return {name, 2, [function](In in) { return TensorList{function(in[0], in[1])}; }, every, ordinary, ulps, rank, true};
}

}  // namespace

std::vector<OpRow> indexing_rows() {
  return {
      on(
          "gather first", 1, [](X x) { return take(x, indices_for(x.size(0)), 0); }, true),
      on(
          "gather last", 1, [](X x) { return take(x, indices_for(x.size(-1)).t(), -1); }, true),
      on(
          "gather two", 2, [](X x) { return x(indices_for(x.size(0)), ellipsis, indices_for(x.size(-1))(0)); }, true),
      on(
          "gather paired", 1,
          [](X x) { return gather(x, paired_with(x, 0), 0) + take_along_axis(x, paired_with(x, -1)); }, true),
      on("gather masked", 2, [](X x) { return x(_, mask_for({x.size(1)})); }),
      on("masked_select", 0, [](X x) { return x(mask_for(x.shape())); }),
      {.name = "nonzero", .arity = 1, .function = [](In in) { return nonzero(in[0]); }, .least_rank = 1},
      of_two("scatter paired", 1, 0, [](X x, X y) { return scatter(x, paired_with(x, -1), y, -1); }),
      of_two("scatter_add paired", 1, 8, [](X x, X y) { return scatter_add(x, paired_with(x, 0), y, 0); }),
      of_two("scatter_add first", 1, 4,
             [](X x, X y) { return index_add(x, indices_for(x.size(0)), take(y, indices_for(x.size(0)), 0), 0); }),
      of_two("scatter_add last", 1, 4,
             [](X x, X y) { return index_add(x, indices_for(x.size(-1)), y(ellipsis, Slice{_, 1}, newaxis), -1); }),
      of_two("scatter in place", 1, 0,
             [](X x, X y) {
               Tensor target = x.copy();
               index_put(target, {indices_for(x.size(0))}, take(y, indices_for(x.size(0)).flip(), 0));
               index_put(target, {mask_for(x.shape())}, 1);
               return target;
             }),
      of_two("scatter into a view", 1, 0,
             [](X x, X y) {
               const Tensor root = x.t().copy();
               index_put(root.t().flip(), {ellipsis, indices_for(x.size(-1))},
                         y(ellipsis, indices_for(x.size(-1)).flip()));
               return root;
             }),
      {.name = "check_range",
       .arity = 1,
       .function = [](In in) { return apply(detail::check_range_op, CheckRangeAttributes{.low = -HUGE_VAL}, in); },
       .domain = ordinary,
       .takes_complex = false},
      on("copy tiling", 0, [](X x) { return repeat(tile(x, {2, 1}), 2, -1); }),
      on("concat rolling", 1, [](X x) { return roll(x, {2, -1}, {0, -1}); }),
      on("where triangular", 2, [](X x) { return stack({tril(x, 1), triu(x, -1)}); }),
      inexact(on(
                  "scatter_strided folding", 2, [](X x) { return fold(x, 0, 2); }, true),
              64),
  };
}

}  // namespace tenslet::testing
