#include "bindings.h"

namespace tenslet::python {
namespace {

using OptionalDType = std::optional<DType>;

template <Tensor (*draw)(double, double, const Shape&, const RandomOptions&)>
Tensor draw_real(double first, double second, const Shape& size, OptionalDType dtype, Generator* generator,
                 OptionalDevice device) {
  return draw(first, second, size, {dtype, generator, device});
}

template <Tensor (*draw)(const Shape&, const RandomOptions&)>
Tensor draw_standard(const nb::args& shape, OptionalDType dtype, Generator* generator, OptionalDevice device,
                     bool requires_grad) {
  return requiring_grad(draw(shape_from_arguments("random", items_of(shape)), {dtype, generator, device}),
                        requires_grad);
}

Tensor draw_integers(ScalarArgument low, std::optional<ScalarArgument> high, const Shape& size, OptionalDType dtype,
                     Generator* generator, OptionalDevice device) {
  return high ? random::integers(low, *high, size, {dtype, generator, device})
              : random::integers(0, low, size, {dtype, generator, device});
}

}  // namespace

void bind_random(nb::module_& module) {
  nb::class_<Generator>(module, "Generator", "A stream of random numbers. `Generator(g.seed, g.draws)` resumes `g`.")
      .def(nb::init<std::uint64_t, std::uint64_t>(), "seed"_a, "draws"_a = 0)
      .def_prop_ro("seed", &Generator::seed)
      .def_prop_ro("draws", &Generator::draws, "How many tensors have been drawn since seeding.");

  const auto dtype = "dtype"_a = nb::none();
  const auto generator = "generator"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto size = "size"_a = nb::tuple();
  module.def("default_generator", default_generator, nb::rv_policy::reference, "The generator of draws that name none.")
      .def("manual_seed", manual_seed, "seed"_a, "Restarts the default generator.")
      .def("rand", draw_standard<rand>, "shape"_a, dtype, generator, device, "requires_grad"_a = false,
           "Uniform on [0, 1).")
      .def("randn", draw_standard<randn>, "shape"_a, dtype, generator, device, "requires_grad"_a = false,
           "Normal, with mean 0 and deviation 1.")
      // tenslet.random gives these their public names.
      .def("_uniform", draw_real<random::uniform>, "low"_a = 0.0, "high"_a = 1.0, size, nb::kw_only(), dtype, generator,
           device, "Uniform on [low, high).")
      .def("_normal", draw_real<random::normal>, "loc"_a = 0.0, "scale"_a = 1.0, size, nb::kw_only(), dtype, generator,
           device, "Normal, with mean `loc` and standard deviation `scale`.")
      .def("_integers", draw_integers, "low"_a, "high"_a = nb::none(), size, nb::kw_only(), dtype, generator, device,
           "Integers uniform on [low, high), or on [0, low) with no `high`.")
      .def(
          "_permutation",
          [](std::int64_t n, OptionalDType kind, Generator* source, OptionalDevice place) {
            return random::permutation(n, {kind, source, place});
          },
          "n"_a, nb::kw_only(), dtype, generator, device, "The integers from 0 to n - 1, shuffled.");
}

}  // namespace tenslet::python
