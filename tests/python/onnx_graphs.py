"""Builds small ONNX models for tests, and runs them with Tenslet, ONNX Runtime or ONNX's reference evaluator."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tenslet as tl


def make_model(nodes, inputs, outputs, initializers=None, opset=21):
    """A model of `nodes`. `inputs` and `initializers` map names to arrays, and `outputs` lists names.

    An input takes its array's dtype and rank, with every extent dynamic. It may also be given as a ValueInfoProto.
    """

    def declare(name, value):
        if isinstance(value, onnx.ValueInfoProto):
            return value
        array = np.asarray(value)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)

    graph = helper.make_graph(
        nodes,
        "graph",
        [declare(name, value) for name, value in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (initializers or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    typed = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.output}
    for output in model.graph.output:
        if dtype := typed[output.name].type.tensor_type.elem_type:
            output.type.tensor_type.elem_type = dtype
    return model


def single_node_model(op, inputs, outputs=1, opset=21, constants=(), **attributes):
    """A model of one node, whose inputs are the values of the dict `inputs`, in order; None leaves one out.

    `constants` lists the names among them that become initializers. If it is a dict of arrays, those that `inputs`
    lacks follow as further inputs. `outputs` is a count or a list of names.
    """
    operands = {**inputs, **(constants if isinstance(constants, dict) else {})}
    names = [f"output{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
    }
    node = helper.make_node(
        op, ["" if value is None else name for name, value in operands.items()], names, **attributes
    )
    given = {name: value for name, value in operands.items() if value is not None}
    return make_model(
        [node],
        {name: value for name, value in given.items() if name not in constants},
        [name for name in names if name],
        {name: value for name, value in given.items() if name in constants},
        opset,
    )


def _feeds(model, inputs):
    return {value.name: np.asarray(inputs[value.name]) for value in model.graph.input if value.name in inputs}


# Each runner gives the outputs as a list of arrays, and passes over the inputs that the model does not declare.


def run_ours(model, inputs):
    results = tl.Model.load(model.SerializeToString()).run(_feeds(model, inputs))
    return [np.asarray(results[output.name]) for output in model.graph.output]


def run_ort(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, _feeds(model, inputs))


def run_reference(model, inputs):
    return [np.asarray(result) for result in ReferenceEvaluator(model).run(None, _feeds(model, inputs))]
