// Random draws. A node with a seed has a stream of its own, which starts when the model is loaded; one without uses the
// default generator.

#include "tenslet/random.h"

#include <array>
#include <bit>

#include "base/fail.h"
#include "onnx/operators/input_checks.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"
#include "tenslet/sorting.h"

namespace tenslet::detail::onnx {
namespace {

using Distribution = Tensor (*)(double, double, const Shape&, const RandomOptions&);

Tensor draw(const NodeCall& node, Distribution distribution, double first, double second, const Shape& shape,
            DType dtype) {
  if (!node.has("seed")) return distribution(first, second, shape, {.dtype = dtype});
  Generator seeded(std::bit_cast<std::uint32_t>(node.real("seed")), node.draws().next_draw());
  return distribution(first, second, shape, {.dtype = dtype, .generator = &seeded});
}

Tensor draw_uniform(const NodeCall& node, const Shape& shape, DType dtype) {
  return draw(node, random::uniform, node.real("low", 0.0F), node.real("high", 1.0F), shape, dtype);
}

Tensor draw_normal(const NodeCall& node, const Shape& shape, DType dtype) {
  return draw(node, random::normal, node.real("mean", 0.0F), node.real("scale", 1.0F), shape, dtype);
}

template <auto function>
TensorList of_shape(const NodeCall& node) {
  return {function(node, node.integers("shape"), node.dtype("dtype", DType::float32))};
}

template <auto function>
TensorList like_input(const NodeCall& node) {
  return {function(node, node.input().shape(), node.dtype("dtype", node.input().dtype()))};
}

TensorList lower_bernoulli(const NodeCall& node) {
  const Tensor& chances = floating_input(node);
  const Tensor draws = draw(node, random::uniform, 0, 1, chances.shape(), DType::float64);
  return {(draws < chances).astype(node.dtype("dtype", chances.dtype()))};
}

TensorList lower_multinomial(const NodeCall& node) {
  floating_input(node);
  const Tensor logits = input_of_rank(node, 0, 2).detach().astype(DType::float64);
  const std::int64_t classes = logits.size(1);
  if (classes == 0) fail<ShapeError>("expected at least one class, got shape {}", logits.shape());
  const DType dtype = node.dtype("dtype", DType::int32);
  if (dtype != DType::int32 && dtype != DType::int64) fail<DTypeError>("expected int32 or int64, got {}", dtype);

  // Row i's distribution function is moved to run from i to i + 1, so that one search serves all rows.
  const Tensor rows = arange(logits.size(0)).unsqueeze(1);
  const Tensor sums = cumulative_sum(softmax(logits), 1);
  const Tensor bounds = (sums / sums.slice(1, -1) + rows).flatten();
  const Shape shape{logits.size(0), node.integer("sample_size", 1)};
  const Tensor draws = draw(node, random::uniform, 0, 1, shape, DType::float64) + rows;
  return {clip(searchsorted(bounds, draws, {.side = Side::right}) - rows * classes, 0, classes - 1).astype(dtype)};
}

// A draw cannot be traced, so each runs eagerly.
constexpr auto operators = std::to_array<Operator>({
    {"Bernoulli", lower_bernoulli, true},
    {"Multinomial", lower_multinomial, true},
    {"RandomNormal", of_shape<draw_normal>, true},
    {"RandomNormalLike", like_input<draw_normal>, true},
    {"RandomUniform", of_shape<draw_uniform>, true},
    {"RandomUniformLike", like_input<draw_uniform>, true},
});

}  // namespace

OperatorTable random_operators() { return operators; }

}  // namespace tenslet::detail::onnx
