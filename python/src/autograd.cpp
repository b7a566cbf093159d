#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>
#include <vector>

#include "bindings.h"

namespace tenslet::python {
namespace {

/// Calls the forward and backward methods of a Function written in Python. See tenslet/autograd.py.
class PythonFunction : public Function {
 public:
  PythonFunction(std::string name, nb::callable forward, nb::callable backward, std::size_t input_count)
      : name_(std::move(name)),
        forward_(std::move(forward)),
        backward_(std::move(backward)),
        input_count_(input_count) {}

  std::string name() const override { return name_; }

  TensorList forward(FunctionContext& context, const TensorList& /*inputs*/) override {
    auto [outputs, saved] = nb::cast<std::pair<TensorList, TensorList>>(forward_(needs(context)));
    context.save_for_backward(std::move(saved));
    return outputs;
  }

  TensorList backward(const FunctionContext& context, const TensorList& grad_outputs) override {
    TensorList gradients;
    for (const nb::handle gradient :
         backward_(needs(context), TensorList(context.saved_tensors()), TensorList(grad_outputs))) {
      gradients.push_back(gradient.is_none() ? Tensor() : nb::cast<Tensor>(gradient));
    }
    return gradients;
  }

 private:
  nb::list needs(const FunctionContext& context) const {
    nb::list list;
    for (std::size_t input = 0; input < input_count_; ++input) list.append(context.needs_input_grad(input));
    return list;
  }

  std::string name_;
  nb::callable forward_;
  nb::callable backward_;
  std::size_t input_count_;
};

TensorList one_or_many(nb::handle tensors) {
  if (tensor_in(tensors) != nullptr || nb::hasattr(tensors, "__array__")) return {to_tensor(tensors)};
  TensorList list;
  if (!tensors.is_none() && !nb::try_cast(nb::list(tensors), list))
    throw DTypeError("grad: expected a tensor, or a sequence of tensors");
  return list;
}

void bind_graph(nb::module_& module) {
  nb::class_<GraphNode> node(module, "GraphNode", "One recorded op.");
  nb::class_<GraphValue>(module, "GraphValue", "A tensor as the graph remembers it.")
      .def_ro("id", &GraphValue::id)
      .def_ro("shape", &GraphValue::shape)
      .def_ro("dtype", &GraphValue::dtype)
      .def_ro("requires_grad", &GraphValue::requires_grad)
      .def_ro("grad_fn", &GraphValue::grad_fn, "The op that made it; None for a leaf or a constant.");
  node.def_prop_ro("op", &GraphNode::op, "The op's name.")
      .def_prop_ro("attributes", &GraphNode::attributes, "The op's attributes, as text.")
      .def_prop_ro("inputs", &GraphNode::inputs)
      .def_prop_ro("outputs", &GraphNode::outputs)
      .def(
          "__eq__",
          [](const GraphNode& self, nb::handle other) {
            return nb::isinstance<GraphNode>(other) && self == nb::cast<const GraphNode&>(other);
          },
          nb::arg().none())
      .def("__hash__", [](const GraphNode& self) { return self.outputs().front().id; })
      .def("__repr__", [](const GraphNode& self) { return "<GraphNode " + self.op() + self.attributes() + ">"; });
  module.def("to_dot", to_dot, "tensor"_a, "The graph that leads to a tensor, in Graphviz's DOT language.");
}

}  // namespace

void bind_autograd(nb::module_& module, TensorClass& tensor) {
  bind_graph(module);
  tensor
      .def_prop_rw("requires_grad", &Tensor::requires_grad,
                   [](Tensor& self, bool value) { self.set_requires_grad(value); })
      .def(
          "requires_grad_",
          [](nb::pointer_and_handle<Tensor> self, bool value) {
            self.p->set_requires_grad(value);
            return nb::borrow(self.h);
          },
          "requires_grad"_a = true, nb::sig("def requires_grad_(self, requires_grad: bool = True) -> Tensor"),
          "Sets `requires_grad`, and returns this tensor.")
      .def_prop_rw("grad", &Tensor::grad, &Tensor::set_grad, nb::for_setter(nb::arg().none()),
                   "The gradient accumulated so far. Set it to None to clear it.")
      .def_prop_ro("is_leaf", &Tensor::is_leaf, "True unless a recorded op made this tensor.")
      .def_prop_ro("grad_fn", grad_fn, "The recorded op that made this tensor; None for a leaf.")
      .def("detach", &Tensor::detach, "The same memory, cut off from the recorded graph.")
      .def(
          "backward",
          [](const Tensor& self, const std::optional<Tensor>& gradient, bool retain_graph, bool create_graph) {
            return gradient ? self.backward(*gradient, {retain_graph, create_graph})
                            : self.backward({retain_graph, create_graph});
          },
          "gradient"_a = nb::none(), "retain_graph"_a = false, "create_graph"_a = false,
          "Adds this tensor's gradient, starting from `gradient` or from ones, to every tensor that it was computed "
          "from.");

  module
      .def(
          "grad",
          [](nb::handle outputs, nb::handle inputs, nb::handle grad_outputs, bool retain_graph, bool create_graph,
             bool allow_unused) {
            return grad(one_or_many(outputs), one_or_many(inputs),
                        {one_or_many(grad_outputs), retain_graph, create_graph, allow_unused});
          },
          "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), "retain_graph"_a = false, "create_graph"_a = false,
          "allow_unused"_a = false,
          nb::sig(
              "def grad(outputs: Tensor | Sequence[Tensor], inputs: Tensor | Sequence[Tensor], grad_outputs: Tensor | "
              "Sequence[Tensor] | None = None, "
              "retain_graph: bool = False, create_graph: bool = False, allow_unused: bool = False) -> list[Tensor]"),
          "The gradient of the outputs' sum with respect to each input. It changes no tensor's `grad`.")
      .def("is_grad_enabled", is_grad_enabled, "Whether this thread records ops for gradients.")
      .def("set_grad_enabled", set_grad_enabled, "enabled"_a,
           "Turns recording on or off in this thread, and returns the previous setting.")
      .def(
          "_apply_function",
          [](std::string name, nb::callable forward, nb::callable backward, const TensorList& inputs) {
            return apply_function(std::make_shared<PythonFunction>(std::move(name), std::move(forward),
                                                                   std::move(backward), inputs.size()),
                                  inputs);
          },
          nb::sig("def _apply_function(name: str, forward: Any, backward: Any, inputs: Sequence[Tensor], /) -> "
                  "list[Tensor]"));
}

}  // namespace tenslet::python
