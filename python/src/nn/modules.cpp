// What Python's Module needs from C++: parameters, loading a state dict, and initialisation. The modules themselves are
// plain Python, in tenslet/nn.

#include <nanobind/stl/pair.h>

#include <array>

#include "base/fail.h"
#include "core/replacement.h"
#include "io/quoting.h"
#include "model.h"
#include "nn/layers.h"
#include "nn/state_dict.h"
#include "state_dicts.h"
#include "tenslet/nn/init.h"

namespace tenslet::python {
namespace {

using detail::fail;
using Names = nb::typed<nb::list, nb::str>;

/// The keys may hold any bytes, as a Model's names do.
TensorDict to_weights(const nb::dict& values) {
  TensorDict tensors;
  for (const auto& [name, value] : values) {
    const std::string key = to_name("load_state_dict", name);
    try {
      tensors[key] = to_tensor(value);
    } catch (const DTypeError& error) {
      fail<DTypeError>("load_state_dict: cannot make a tensor of {}: {}", detail::in_quotes(key), error.what());
    }
  }
  return tensors;
}

void bind_state(nb::module_& module) {
  using Values = nb::typed<nb::dict, nb::str, nb::any>;
  for (const auto& [name, function] :
       {std::pair{"_check_state", &detail::check_state}, std::pair{"_load_state", &detail::load_state}}) {
    module.def(name, [call = function](const Values& own, const Values& given, bool strict) {
      const nn::IncompatibleKeys keys = call(to_weights(own), to_weights(given), strict);
      return std::pair<Names, Names>(from_names(keys.missing_keys), from_names(keys.unexpected_keys));
    });
  }
  module.def("_without_aliases", [](const Values& own, const Values& given) {
    StateDict tensors;
    for (const auto& [key, tensor] : detail::without_aliases(to_weights(own), to_weights(given)))
      tensors[from_name(key)] = from_tensor(tensor);
    return tensors;
  });
  module.def("_replace_data", detail::replace_data);
  module.def("_as_dtype", [](nb::handle object) { return to_dtype(object); });
}

nn::init::Nonlinearity nonlinearity_named(std::string_view op, std::string_view name) {
  constexpr std::array names{"linear", "sigmoid", "tanh", "relu", "leaky_relu", "selu"};
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (name == names[index]) return static_cast<nn::init::Nonlinearity>(index);
  }
  for (const std::string_view family : {"conv", "conv_transpose"}) {
    for (const int rank : {1, 2, 3}) {
      if (name == detail::text("{}{}d", family, rank)) return nn::init::Nonlinearity::linear;
    }
  }
  fail<ArgumentError>(
      R"({}: expected "linear", "conv2d" or its like, "sigmoid", "tanh", "relu", "leaky_relu" or "selu", got "{}")", op,
      name);
}

void bind_init(nb::module_& module) {
  namespace init = nn::init;
  const auto generator = "generator"_a.none();
  module
      .def("_init_constant",
           [](const Tensor& x, ScalarArgument value) { init::constant_(x, value.for_dtype(x.dtype())); })
      .def(
          "_init_draw",
          [](const Tensor& x, bool normal, double first, double second, Generator* source) {
            (normal ? init::normal_ : init::uniform_)(x, first, second, {source});
          },
          "tensor"_a, "normal"_a, "first"_a, "second"_a, generator)
      .def(
          "_init_xavier",
          [](const Tensor& x, bool normal, double gain, Generator* source) {
            (normal ? init::xavier_normal_ : init::xavier_uniform_)(x, {gain, source});
          },
          "tensor"_a, "normal"_a, "gain"_a, generator)
      .def(
          "_init_kaiming",
          [](const Tensor& x, bool normal, double a, std::string_view mode, std::string_view name, Generator* source) {
            const std::string_view op = normal ? "kaiming_normal_" : "kaiming_uniform_";
            if (mode != "fan_in" && mode != "fan_out")
              fail<ArgumentError>(R"({}: expected the mode "fan_in" or "fan_out", got "{}")", op, mode);
            const auto fan = mode == "fan_in" ? init::FanMode::fan_in : init::FanMode::fan_out;
            (normal ? init::kaiming_normal_ : init::kaiming_uniform_)(x,
                                                                      {a, fan, nonlinearity_named(op, name), source});
          },
          "tensor"_a, "normal"_a, "a"_a, "mode"_a, "nonlinearity"_a, generator)
      .def(
          "_init_gain",
          [](std::string_view name, std::optional<double> param) {
            return init::calculate_gain(nonlinearity_named("calculate_gain", name), param);
          },
          "nonlinearity"_a, "param"_a.none());
}

}  // namespace

void bind_modules(nb::module_& module) {
  bind_state(module);
  bind_layers(module);
  bind_module_call(module);
  bind_init(module);

  // Tensor has no constructor, so this is how an object of a subclass comes to hold one.
  module.def("_hold_tensor", [](nb::handle object, const Tensor& tensor) {
    if (PyObject_TypeCheck(object.ptr(), tensor_type) == 0 || nb::inst_ready(object))
      fail<ArgumentError>("Parameter: expected a new object, got one that is initialised");
    std::construct_at(nb::inst_ptr<Tensor>(object), tensor);
    nb::inst_mark_ready(object);
  });
}

}  // namespace tenslet::python
