// The state of modules, and initialisation. tenslet/nn/_module.py has the other side: there a module's Python object
// owns its NativeModule and its children's Python objects. Nothing in C++ owns a Python module, so the garbage
// collector sees every cycle.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "nn/construction.h"
#include "nn/layers.h"
#include "nn/module_state.h"
#include "state_dicts.h"
#include "tenslet/nn/init.h"

namespace tenslet::python {
namespace {

using detail::fail;
using detail::Role;
using detail::state_of;
using Names = std::vector<std::string>;

/// Stands for a Python module among the children of a built-in layer. It has the same state, and calls Python.
class PythonChild : public nn::Module {
 public:
  PythonChild(nn::Module& native, nb::handle owner) : Module(std::move(native)), owner_(owner) {}

  Tensor forward(const Tensor& input) override {
    const nb::object result = nb::handle(owner_)()(from_tensor(input));
    const Tensor* const tensor = tensor_in(result);
    if (tensor == nullptr) fail<DTypeError>("forward: expected a tensor, got {}", nb::inst_name(result).c_str());
    return *tensor;
  }

 private:
  nb::weakref owner_;
};

std::optional<Tensor> tensor_named(const NativeModule& self, std::string_view name) {
  const auto* const slot = state_of(*self.module).find_slot(name);
  return slot == nullptr ? std::nullopt : detail::if_defined(slot->tensor);
}

void put_child(const NativeModule& self, std::string name, const NativeModule* child, nb::handle owner) {
  std::shared_ptr<nn::Module> module = child == nullptr ? nullptr : child->module;
  if (module && !owner.is_none()) module = std::make_shared<PythonChild>(*module, owner);
  detail::put_child("register_module", *self.module, std::move(name), std::move(module));
}

NativeModule child_named(const NativeModule& self, std::string_view name) {
  const auto* const child = state_of(*self.module).find_child(name);
  if (child == nullptr || !child->module) fail<ArgumentError>("get_submodule: there is no module \"{}\"", name);
  return {child->module};
}

Names paths_of(const NativeModule& self, std::string_view what) {
  Names paths;
  if (what == "modules") {
    for (auto& entry : self.module->named_modules()) paths.push_back(std::move(entry.first));
  } else {
    for (const auto& entry : what == "parameters" ? self.module->named_parameters() : self.module->named_buffers())
      paths.push_back(entry.first);
  }
  return paths;
}

std::pair<Names, Names> load_state(const NativeModule& self, nb::handle mapping, bool strict, bool check_only) {
  if (!nb::hasattr(mapping, "items"))
    fail<DTypeError>("load_state_dict: expected a dict of tensors, got {}", nb::inst_name(mapping).c_str());
  TensorDict tensors;
  for (const nb::handle item : nb::list(mapping.attr("items")())) {
    const std::string key = nb::str(nb::handle(item[0])).c_str();
    try {
      tensors[key] = to_tensor(item[1]);
    } catch (const DTypeError& error) {
      fail<DTypeError>("load_state_dict: cannot make a tensor of \"{}\": {}", key, error.what());
    }
  }
  nn::IncompatibleKeys keys =
      check_only ? self.module->check_state_dict(tensors, {strict}) : self.module->load_state_dict(tensors, {strict});
  return {std::move(keys.missing_keys), std::move(keys.unexpected_keys)};
}

void bind_state(nb::class_<NativeModule>& native) {
  using Self = const NativeModule&;
  native.def("__init__", [](NativeModule* self) { std::construct_at(self, std::make_shared<nn::Module>()); })
      .def("forward", [](Self self, const Tensor& input) { return self.module->forward(input); })
      .def("extra_repr", [](Self self) { return self.module->extra_repr(); })
      .def_prop_rw(
          "training", [](Self self) { return self.module->training(); },
          [](Self self, bool mode) { detail::set_training(*self.module, mode); })
      .def("slots",
           [](Self self) {
             std::vector<std::pair<std::string, Role>> slots;
             for (const auto& slot : state_of(*self.module).slots) slots.emplace_back(slot.name, slot.role);
             return slots;
           })
      .def("tensor", tensor_named)
      .def(
          "put_tensor",
          [](Self self, std::string name, const std::optional<Tensor>& tensor, Role role) {
            detail::put_tensor(role == Role::parameter ? "register_parameter" : "register_buffer", *self.module,
                               std::move(name), tensor.value_or(Tensor()), role);
          },
          "name"_a, "tensor"_a.none(), "role"_a)
      .def("child", child_named)
      .def("put_child", put_child, "name"_a, "child"_a.none(), "owner"_a.none())
      .def("withdraw", [](Self self, std::string_view name) { detail::withdraw(*self.module, name); })
      .def("paths", paths_of)
      .def("state_dict", [](Self self) { return from_state(self.module->state_dict()); })
      .def("load_state_dict", load_state, "tensors"_a.none(), "strict"_a, "check_only"_a)
      .def("zero_grad", [](Self self, bool set_to_none) { self.module->zero_grad(set_to_none); })
      .def("requires_grad_", [](Self self, bool requires_grad) { self.module->requires_grad_(requires_grad); })
      .def("to", [](Self self, DType dtype) { self.module->to(dtype); })
      .def_static("set_drawing_weights", detail::set_drawing_weights);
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
  nb::enum_<Role>(module, "_Role")
      .value("parameter", Role::parameter)
      .value("buffer", Role::buffer)
      .value("transient_buffer", Role::transient_buffer)
      .value("attribute", Role::attribute);
  nb::class_<NativeModule> native(module, "_NativeModule");
  bind_state(native);
  bind_layers(native);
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
