// Operators that make, reshape, cut and join tensors.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "io/quoting.h"
#include "onnx/paddle/translation.h"
#include "tenslet/creation.h"

namespace tenslet::detail::paddle {
namespace {

/// The three places where Paddle looks for a list of integers, from the first to the last.
struct ListSources {
  /// A slot with a tensor for each element.
  std::string_view pieces;
  /// A slot with one tensor.
  std::string_view whole;
  std::string_view attribute;
};

/// An int64 vector, whose length is unknown if it was given as one tensor.
struct IntegerList {
  Term value;
  std::optional<std::int64_t> length;
};

IntegerList read_list(OpTranslation& step, const ListSources& sources) {
  const Shape fixed = step.integer_list(sources.attribute);
  if (step.has_input(sources.pieces))
    return {step.joined_input(sources.pieces), std::ssize(step.inputs(sources.pieces))};
  if (step.has_input(sources.whole)) return {step.joined_input(sources.whole), std::nullopt};
  return {step.integers(fixed), std::ssize(fixed)};
}

std::int64_t rank_of_result(const OpTranslation& step, const IntegerList& shape) {
  return shape.length ? *shape.length : step.declared_rank("Out");
}

Term squeezed(OpTranslation& step, const Term& x, const Axes& axes) {
  if (std::ssize(axes) > x.rank) step.damaged(text("a tensor of rank {} cannot lose the axes {}", x.rank, axes));
  if (axes.empty()) return x;
  // Before Paddle 2.5, the last axis to go stays.
  if (std::ssize(axes) == x.rank && step.declared_rank("Out") > 0)
    return x.rank == 1 ? x : step.emit("Reshape", {x, step.integers({1})}).with_rank(1);
  return step.emit("Squeeze", {x, step.integers(axes)}).with_rank(x.rank - std::ssize(axes));
}

void shape(OpTranslation& step) {
  const Term x = step.input("Input");
  step.output("Out", step.cast(step.extents(x, 0, x.rank), DType::int32));
}

/// The text is exact, and the number is only a float.
Tensor fill_value(OpTranslation& step) {
  const double rounded = step.real("value", 0);
  const std::string exact = step.word("str_value");
  const auto parses_as = [&](auto& number) {
    const auto [end, error] = std::from_chars(exact.data(), exact.data() + exact.size(), number);
    return error == std::errc() && end == exact.data() + exact.size();
  };
  if (exact.empty()) return full({1}, rounded, DType::float64);
  if (std::int64_t integer = 0; parses_as(integer)) return full({1}, integer, DType::int64);
  if (double real = 0; parses_as(real)) return full({1}, real, DType::float64);
  step.damaged(text("its value {} is not a number", in_quotes(exact)));
}

void fill_constant(OpTranslation& step) {
  const DType dtype = step.dtype("dtype", 5);
  const Tensor value = fill_value(step).astype(dtype);
  if (!step.has_input("ShapeTensorList") && !step.has_input("ShapeTensor") && step.integer_list("shape") == Shape{1}) {
    step.output("Out", step.constant(value));
    return;
  }
  const IntegerList shape = read_list(step, {"ShapeTensorList", "ShapeTensor", "shape"});
  step.output("Out", {step.emit("ConstantOfShape", {shape.value}, {{"value", value}}).name, dtype,
                      rank_of_result(step, shape)});
}

void reshape(OpTranslation& step) {
  const IntegerList shape = read_list(step, {"ShapeTensor", "Shape", "shape"});
  step.output("Out", step.emit("Reshape", {step.input("X"), shape.value}).with_rank(rank_of_result(step, shape)));
}

void flatten_to_matrix(OpTranslation& step) {
  step.output("Out", step.emit("Flatten", {step.input("X")}, {{"axis", step.integer("axis", 1)}}).with_rank(2));
}

void flatten_range(OpTranslation& step) {
  const Term x = step.input("X");
  const std::int64_t first = step.axis(step.integer("start_axis", 1), x.rank);
  const std::int64_t last = step.axis(step.integer("stop_axis", 1), x.rank);
  if (first > last) step.damaged("its start_axis comes after its stop_axis");
  if (first == 1 && last == x.rank - 1) {
    step.output("Out", step.emit("Flatten", {x}, {{"axis", first}}).with_rank(2));
    return;
  }
  // A 0 keeps the extent at its position.
  Shape leading;
  for (std::int64_t axis = 0; axis <= first; ++axis) leading.push_back(axis < first ? 0 : -1);
  Term shape = step.integers(leading);
  if (last < x.rank - 1)
    shape = step.emit("Concat", {shape, step.extents(x, last + 1, x.rank)}, {{"axis", std::int64_t{0}}});
  step.output("Out", step.emit("Reshape", {x, shape}).with_rank(x.rank - (last - first)));
}

void transpose(OpTranslation& step) {
  const Term x = step.input("X");
  step.ignore({"data_format"});
  Axes axes = step.integer_list("axis");
  for (std::int64_t& axis : axes) axis = step.axis(axis, x.rank);
  if (!axes.empty() && std::ssize(axes) != x.rank) step.damaged(text("expected {} axes, got {}", x.rank, axes));
  step.output("Out", step.transpose(x, axes));
}

/// Paddle keeps a listed axis whose extent is not 1, so only the declared rank tells whether they all go.
void squeeze(OpTranslation& step) {
  const Term x = step.input("X");
  const Axes axes = step.integer_list("axes");
  const std::int64_t rank = step.declared_rank("Out");
  if (axes.empty()) {
    step.output("Out", step.emit("Squeeze", {x}).with_rank(rank));
  } else if (rank == x.rank) {
    throw UnsupportedUse("axes that it keeps");
  } else {
    step.output("Out", squeezed(step, x, axes));
  }
}

/// Each axis counts in the result of adding those before it.
void unsqueeze(OpTranslation& step) {
  Term x = step.input("X");
  for (const std::int64_t axis : step.integer_list("axes"))
    x = step.emit("Unsqueeze", {x, step.integers({step.axis(axis, x.rank + 1)})}).with_rank(x.rank + 1);
  step.output("Out", x);
}

void slice(OpTranslation& step) {
  step.ignore({"infer_flags"});
  const Term x = step.input("Input");
  const Term starts = read_list(step, {"StartsTensorList", "StartsTensor", "starts"}).value;
  const Term ends = read_list(step, {"EndsTensorList", "EndsTensor", "ends"}).value;
  const Term part = step.emit("Slice", {x, starts, ends, step.integers(step.integer_list("axes"))});
  step.output("Out", squeezed(step, part, step.integer_list("decrease_axis")));
}

void concat(OpTranslation& step) {
  const std::vector<Term> pieces = step.inputs("X");
  step.output("Out", step.emit("Concat", pieces, {{"axis", step.axis(step.integer("axis", 0), pieces.front().rank)}}));
}

void stack(OpTranslation& step) {
  std::vector<Term> pieces = step.inputs("X");
  const std::int64_t axis = step.axis(step.integer("axis", 0), pieces.front().rank + 1);
  for (Term& piece : pieces) piece = step.emit("Unsqueeze", {piece, step.integers({axis})}).with_rank(piece.rank + 1);
  step.output("Y", step.emit("Concat", pieces, {{"axis", axis}}));
}

void split(OpTranslation& step) {
  const Term x = step.input("X");
  const std::int64_t axis = step.axis(step.integer("axis", 0), x.rank);
  std::vector<Term> inputs{x};
  if (step.integer("num", 0) <= 0) {
    // A section of -1 takes what the others leave.
    Shape sections = step.integer_list("sections");
    Shape is_open;
    for (std::int64_t& section : sections) {
      is_open.push_back(section == -1 ? 1 : 0);
      section += is_open.back();
    }
    Term sizes = step.integers(sections);
    if (std::ranges::count(is_open, 1) > 0) {
      const Term rest = step.emit("Sub", {step.extents(x, axis, axis + 1), step.emit("ReduceSum", {sizes})});
      sizes = step.emit("Add", {sizes, step.emit("Mul", {step.integers(is_open), rest})});
    }
    inputs.push_back(sizes);
  } else {
    step.ignore({"sections"});
  }
  step.outputs(
      "Out", step.emit_several("Split", inputs, static_cast<std::size_t>(step.output_count("Out")), {{"axis", axis}}));
}

constexpr auto translators = std::to_array<Translator>({
    {"concat", concat},
    {"fill_constant", fill_constant},
    {"flatten", flatten_to_matrix},
    {"flatten2", flatten_to_matrix},
    {"flatten_contiguous_range", flatten_range},
    {"reshape", reshape},
    {"reshape2", reshape},
    {"shape", shape},
    {"slice", slice},
    {"split", split},
    {"squeeze2", squeeze},
    {"stack", stack},
    {"transpose", transpose},
    {"transpose2", transpose},
    {"unsqueeze2", unsqueeze},
});

}  // namespace

std::span<const Translator> shape_translators() { return translators; }

}  // namespace tenslet::detail::paddle
