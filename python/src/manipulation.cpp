#include <vector>

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

using detail::fail;
using Operands = nb::typed<nb::sequence, OperandArgument>;

PadMode pad_mode(std::string_view name) {
  if (name == "constant") return PadMode::constant;
  if (name == "reflect") return PadMode::reflect;
  if (name == "edge") return PadMode::edge;
  if (name == "wrap") return PadMode::wrap;
  fail<ArgumentError>(R"(pad: expected the mode "constant", "reflect", "edge" or "wrap", got "{}")", name);
}

PadWidth pad_width(nb::handle pair) {
  Shape widths;
  if (!to_shape(pair, widths) || widths.empty() || widths.size() > 2) {
    fail<ShapeError>("pad: expected a width, a (before, after) pair, or a pair for each axis, got {}",
                     nb::repr(pair).c_str());
  }
  return {widths.front(), widths.back()};
}

Tensor pad_named(const Tensor& x, nb::handle widths, std::string_view mode, ScalarArgument value) {
  std::vector<PadWidth> pairs;
  if (Shape flat; PySequence_Check(widths.ptr()) == 0 || (to_shape(widths, flat) && !flat.empty())) {
    pairs.push_back(pad_width(widths));
  } else {
    for (const nb::handle pair : widths) pairs.push_back(pad_width(pair));
  }
  return pad(x, pairs, pad_mode(mode), value);
}

TensorList joined(const Operands& operands) { return to_tensors(items_of(nb::tuple(operands))); }

Tensor concat_flattening(const Operands& operands, std::optional<std::int64_t> axis) {
  TensorList tensors = joined(operands);
  for (Tensor& tensor : tensors) tensor = axis ? tensor : tensor.flatten();
  return concat(tensors, axis.value_or(0));
}

TensorList split_either(const Tensor& x, nb::handle sections, std::int64_t axis) {
  if (std::int64_t count = 0; to_integer(sections, count)) return split(x, count, axis);
  Shape positions;
  if (!to_shape(sections, positions))
    fail<DTypeError>("split: expected a count or a list of positions, got {}", nb::repr(sections).c_str());
  return split(x, positions, axis);
}

TensorList tensors_in(const nb::args& arguments) {
  TensorList tensors;
  for (const nb::handle argument : arguments) tensors.push_back(to_tensor(argument));
  return following(items_of(arguments), std::move(tensors));
}

TensorList meshgrid_named(const nb::args& tensors, std::string_view indexing) {
  if (indexing != "xy" && indexing != "ij")
    fail<ArgumentError>(R"(meshgrid: expected the indexing "xy" or "ij", got "{}")", indexing);
  return meshgrid(tensors_in(tensors), indexing == "xy" ? GridIndexing::xy : GridIndexing::ij);
}

Tensor repeat_either(const Tensor& x, OperandArgument repeats, std::optional<std::int64_t> axis) {
  if (std::int64_t count = 0; to_integer(repeats.object, count)) return repeat(x, count, axis);
  return repeat(x, to_tensor(repeats.object), axis);
}

void bind_rearranging(nb::module_& module, TensorClass& tensor) {
  module
      .def(
          "unstack", [](const Tensor& x, std::int64_t axis) { return to_tuple(unstack(x, axis)); }, "x"_a, "axis"_a = 0,
          "Views of each position along an axis, without that axis.")
      .def(
          "moveaxis",
          [](const Tensor& x, const Axes& source, const Axes& destination) { return moveaxis(x, source, destination); },
          "x"_a, "source"_a, "destination"_a, "A view with some axes moved, and the others in their order.")
      .def(
          "broadcast_arrays", [](const nb::args& tensors) { return broadcast_arrays(tensors_in(tensors)); },
          nb::sig("def broadcast_arrays(*tensors: _Operand) -> list[Tensor]"),
          "Views of the tensors in the shape that they broadcast to.")
      .def("meshgrid", meshgrid_named, "tensors"_a, "indexing"_a = "xy",
           nb::sig("def meshgrid(*tensors: _Operand, indexing: str = 'xy') -> list[Tensor]"),
           R"(Each vector repeated along the axes of the others. "xy" swaps the first two axes, and "ij" does not.)")
      .def(
          "roll",
          [](const Tensor& x, const Shape& shift, const std::optional<Axes>& axis) {
            return roll(x, shift, selected(axis));
          },
          "x"_a, "shift"_a, "axis"_a = nb::none(),
          "A copy with the elements moved on cyclically, along the axes or flattened.")
      .def("tile", tile, "x"_a, "repetitions"_a, "A copy repeated as a whole, so many times along each axis.")
      .def("repeat", repeat_either, "x"_a, "repeats"_a, "axis"_a = nb::none(),
           "A copy with each element repeated, along an axis or flattened.");
  def_with_method(module, tensor, "tril", tril, "k"_a = 0, "A copy with zeros above the diagonal `k`.");
  def_with_method(module, tensor, "triu", triu, "k"_a = 0, "A copy with zeros below the diagonal `k`.");
  def_with_method(module, tensor, "fold", fold, "axis"_a, "step"_a = 1, "extent"_a = nb::none(),
                  "The adjoint of `unfold`: adds the windows up where they came from.");
}

}  // namespace

void bind_manipulation(nb::module_& module, TensorClass& tensor) {
  module
      .def("matmul", on_pair(matmul), "x1"_a, "x2"_a,
           "The matrix product over the last two axes; the others broadcast.")
      .def("concat", concat_flattening, "tensors"_a, "axis"_a.none() = 0,
           "Joins tensors along an axis or, with None, flattened.")
      .def(
          "stack", [](const Operands& operands, std::int64_t axis) { return stack(joined(operands), axis); },
          "tensors"_a, "axis"_a = 0, "Joins tensors of one shape along a new axis.")
      .def("split", split_either, "x"_a, "indices_or_sections"_a, "axis"_a = 0,
           nb::sig("def split(x: Tensor, indices_or_sections: _Shape, axis: int = 0) -> list[Tensor]"),
           "Views of that many equal parts, or of the parts between the given positions.")
      .def(
          "pad", pad_named, "x"_a, "widths"_a, "mode"_a = "constant", "value"_a = 0,
          nb::sig("def pad(x: Tensor, widths: _Shape | Sequence[_Shape], mode: str = 'constant', value: _Scalar = 0) "
                  "-> Tensor"),
          R"(A copy padded by a width, a (before, after) pair, or a pair for each axis. The mode is "constant", "reflect", "edge" or "wrap".)")
      .def(
          "pad_to", [](const Tensor& x, const Shape& shape, ScalarArgument value) { return pad_to(x, shape, value); },
          "x"_a, "shape"_a, "value"_a = 0, "A copy grown to a shape at the end of each axis.")
      .def(
          "shape_of",
          [](const Tensor& x, std::optional<DType> dtype) { return shape_of(x, dtype.value_or(DType::int32)); }, "x"_a,
          "dtype"_a = nb::none(), "The extents as a vector of int32, or of int64.");
  bind_rearranging(module, tensor);
}

}  // namespace tenslet::python
