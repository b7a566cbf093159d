"""Published models, trained and saved. `make test-models` downloads them; without them these tests are skipped."""

import numpy as np
import onnx
import pytest
from real_models import model_path, reference_session

import tenslet as tl

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(1000, 20000, (4, 8))
SENTENCES = {"input_ids": TOKENS, "attention_mask": np.ones_like(TOKENS), "token_type_ids": np.zeros_like(TOKENS)}


def pictures(*shape):
    return {"x": RANDOM.uniform(-1, 1, shape).astype(np.float32)}


INPUTS = {
    "minilm": SENTENCES,
    "minilm_quantized": SENTENCES,
    "ocr_classifier": pictures(4, 3, 48, 64),
    "ocr_detector": pictures(1, 3, 64, 96),
    "ocr_recognizer": pictures(1, 3, 48, 96),
    "magika": {"bytes": RANDOM.integers(0, 256, (1, 2048), np.int32)},
    "silero_vad": {
        "input": RANDOM.uniform(-1, 1, (2, 576)).astype(np.float32),
        "state": np.zeros((2, 2, 128), np.float32),
        "sr": np.array(16000),
    },
}
PADDLE = ["ocr_classifier.pdmodel", "ocr_detector.pdmodel", "ocr_recognizer.pdmodel"]
TUNED = ["minilm.onnx", "ocr_classifier.onnx", "ocr_classifier.pdmodel"]


def inputs_of(name):
    return INPUTS[name.partition(".")[0]]


def loss_of(output):
    """The cross entropy of arbitrary labels, for the classifier's probabilities or for two of MiniLM's features."""
    scores = tl.log(output) if output.ndim == 2 else output.mean(1)[:, :2]
    return tl.nn.functional.cross_entropy(scores.astype(tl.float64), tl.asarray([0, 1, 1, 0]))


def run(model, name):
    return model.run(inputs_of(name))[model.output_names[0]]


def check_saved(model, name, path):
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    results = model.run(inputs_of(name))
    for key, again in tl.Model.load(path).run(inputs_of(name)).items():
        np.testing.assert_array_equal(again, results[key])
    return results, reference_session(path).run(None, inputs_of(name))


@pytest.mark.parametrize("name", [f"{name}.onnx" for name in INPUTS])
def test_a_saved_model_is_the_same_to_onnx_runtime(name, tmp_path):
    _, results = check_saved(tl.Model.load(model_path(name)), name, tmp_path / "saved.onnx")
    for result, expected in zip(results, reference_session(model_path(name)).run(None, inputs_of(name)), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("name", PADDLE)
def test_a_paddle_model_is_saved_as_onnx(name, tmp_path):
    results, references = check_saved(tl.Model.load(model_path(name)), name, tmp_path / "saved.onnx")
    for result, expected in zip(results.values(), references, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-3)


def test_the_parameters_are_those_that_were_trained():
    # Three embeddings and their norm, and in each of six layers six products and two norms.
    assert len(tl.Model.load(model_path("minilm.onnx")).parameters()) == 3 + 2 + 6 * (6 + 2) * 2
    for name in TUNED[1:]:
        names = list(tl.Model.load(model_path(name)).state_dict())
        # 53 convolutions, 18 with a bias and 35 with a norm, and a product with its bias.
        assert len(names) == 53 + 18 + 35 * 2 + 2
        assert all(each.endswith(("_weights", "_offset", "_scale", ".w_0", ".b_0")) for each in names)
    quantized = tl.Model.load(model_path("minilm_quantized.onnx"))
    assert all(name.endswith((".bias", "LayerNorm.weight")) for name in quantized.state_dict())


def in_float64(path):
    """The bytes of an ONNX model with double precision throughout, in which finite differences are sharp."""
    proto = onnx.load(path)
    attributes = [attribute for node in proto.graph.node for attribute in node.attribute]
    for tensor in [*proto.graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f8"), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    for value in [*proto.graph.input, *proto.graph.output]:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    return proto.SerializeToString()


@pytest.mark.parametrize("name", TUNED[:2])
def test_gradients_agree_with_finite_differences(name):
    model = tl.Model.load(model_path(name)).train()
    loss_of(run(model, name)).backward()
    gradients = {key: parameter.grad.astype(tl.float64) for key, parameter in model.named_parameters()}
    largest = max(float(tl.vector_norm(gradient)) for gradient in gradients.values())

    precise = tl.Model.load(in_float64(model_path(name)), compile=False)
    inputs = {key: x.astype("f8") if x.dtype == "f4" else x for key, x in inputs_of(name).items()}
    step = 1e-6
    for key, weight in precise.state_dict().items():
        # Half along the gradient, to test its length, and half at random, to test its direction.
        parts = (gradients[key], tl.asarray(np.random.default_rng(0).normal(size=weight.shape)))
        direction = sum(part / (tl.vector_norm(part) + 1e-30) for part in parts)
        losses = []
        for change in (step, -2 * step):
            weight += change * direction
            losses.append(float(loss_of(precise.run(inputs)[precise.output_names[0]])))
        weight += step * direction
        slope = (losses[0] - losses[1]) / (2 * step)
        assert float((gradients[key] * direction).sum()) == pytest.approx(slope, rel=2e-3, abs=1e-6 * largest), key


@pytest.mark.parametrize("name", TUNED)
def test_training_lowers_the_loss(name, tmp_path):
    model = tl.Model.load(model_path(name))
    before = float(loss_of(run(model, name)))
    optimizer = tl.optim.Adam(model.train().parameters(), lr=1e-4)
    for _ in range(15):
        optimizer.zero_grad()
        loss_of(run(model, name)).backward()
        optimizer.step()
    results, references = check_saved(model.eval(), name, tmp_path / "tuned.onnx")
    np.testing.assert_allclose(results[model.output_names[0]], references[0], atol=1e-3)
    after = float(loss_of(tl.asarray(references[0])))
    print(f"loss: {before:.3f} before, {after:.3f} after")
    assert after < before / 2
