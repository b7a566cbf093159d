"""Models on a GPU. The published ones, which are compared with ONNX Runtime, run only if TENSLET_TEST_ALL is set."""

import os

import numpy as np
import pytest
from gpus import on_every_gpu
from paddle_models import Program

import tenslet as tl

pytestmark = on_every_gpu
both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
RANDOM = np.random.default_rng(0)
WEIGHT, BIAS = RANDOM.normal(size=(8, 8)).astype(np.float32) / 3, RANDOM.normal(size=8).astype(np.float32)


def check(result, expected, device):
    assert result.device == device
    np.testing.assert_allclose(np.asarray(result.cpu()), expected, rtol=1e-4, atol=1e-5)


def counted(device, action):
    before = tl._core._gpu_counts(device)
    action()
    return {name: count - before[name] for name, count in tl._core._gpu_counts(device).items()}


def layers(x, weight=WEIGHT, bias=BIAS, tanh=np.tanh):
    x = x.reshape(x.shape[0], -1)
    for _ in range(4):
        x = tanh(x @ weight + bias)
    return x


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    weight, bias = tl.asarray(WEIGHT).copy(), tl.asarray(BIAS).copy()
    file = tmp_path_factory.mktemp("gpu") / "layers.onnx"
    tl.export(
        lambda x: layers(x, weight, bias, tl.tanh), tl.ones((3, 2, 4)), file, input_names=["x"], dynamic_batch=True
    )
    return file


@both_ways
def test_inputs_come_from_anywhere_and_outputs_stay(path, device, compiled):
    model = tl.Model.load(path, compile=compiled, device=device)
    assert model.device == device
    assert {str(each.device) for each in model.parameters()} == {device}
    for batch in (1, 5, 5, 5):
        x = RANDOM.normal(size=(batch, 2, 4)).astype(np.float32)
        x_there = tl.asarray(x).to(device)
        check(model(x), layers(x), device)
        check(model(x_there), layers(x), device)
    counts = counted(device, lambda: model(x_there))
    assert (counts["waits"], counts["uploads"], counts["downloads"], counts["replays"]) == (0, 0, 0, compiled)
    for out in (np.zeros((5, 8), np.float32), tl.zeros((5, 8), device=device)):
        model.run({"x": x}, out={model.output_names[0]: out})
        check(tl.asarray(out).to(device), layers(x), device)
    assert len(model.profile({"x": x})) >= 8


def test_fine_tuning_and_saving(path, device, tmp_path):
    x = RANDOM.normal(size=(5, 2, 4)).astype(np.float32)
    models = [tl.Model.load(path, device=place) for place in ("cpu", device)]
    for model in models:
        before = model(x)
        optimizer = tl.optim.SGD(model.train().parameters(), lr=0.1)
        model(x).sum().backward()
        optimizer.step()
        assert model.eval()(x).tolist() != before.tolist()
    expected = np.asarray(models[0](x))
    check(models[1](x), expected, device)
    models[1].save(tmp_path / "tuned.onnx")
    check(tl.Model.load(tmp_path / "tuned.onnx")(x), expected, "cpu")
    check(tl.optimize(models[1])(x), expected, device)
    part = models[1].with_outputs(models[1].output_names)
    check(part(x), expected, device)
    assert all(ours.shares_storage(theirs) for ours, theirs in zip(part.parameters(), model.parameters(), strict=True))


def test_a_paddle_model(device, tmp_path):
    program, x = Program(), RANDOM.normal(size=(3, 8)).astype(np.float32)
    program.add("matmul_v2", {"X": program.feed("x", x), "Y": program.weight("w", WEIGHT)}, {"Out": "y"})
    program.fetch("y")
    check(tl.Model.load(program.save(tmp_path), device=device)(x), x @ WEIGHT, device)


def test_a_model_keeps_its_device(path, device):
    with pytest.raises(tl.ArgumentError, match="cuda:7, which is not available"):
        tl.Model.load(path, device="cuda:7")
    with pytest.raises(tl.ArgumentError, match="Model"):
        tl.Model.load(path, device=device).to("cpu")


@both_ways
def test_shape_arithmetic_stays_on_the_host(device, compiled):
    node = pytest.importorskip("onnx").helper.make_node
    from onnx_graphs import make_model, run_ort

    nodes = [
        node("Relu", ["x"], ["positive"]),
        node("Shape", ["positive"], ["shape"]),
        node("Cast", ["shape"], ["extents"], to=1),
        node("Mul", ["extents", "factors"], ["scaled"]),
        node("Cast", ["scaled"], ["new_shape"], to=7),
        node("Reshape", ["positive", "new_shape"], ["reshaped"]),
        node("Gather", ["shape", "zero"], ["rows"]),
        node("Range", ["zero", "rows", "one"], ["positions"]),
        node("Gather", ["positive", "positions"], ["taken"]),
        node("Greater", ["rows", "one"], ["has_rows"]),
    ]
    constants = {"factors": np.float32([2, 0.5]), "zero": np.int64(0), "one": np.int64(1)}
    inputs = {"x": RANDOM.normal(size=(3, 4)).astype(np.float32)}
    proto = make_model(nodes, inputs, ["reshaped", "taken", "shape", "has_rows"], constants)
    model = tl.Model.load(proto.SerializeToString(), compile=compiled, device=device)
    for result, expected in zip(model.run(inputs).values(), run_ort(proto, inputs), strict=True):
        check(result, expected, device)
    assert counted(device, lambda: model.run(inputs))["waits"] == 0


def published(name):
    """What the CPU's tests use, the name of the file for ONNX Runtime, and some inputs."""
    real = pytest.importorskip("real_models")
    real.model_path(name)
    if name == "minilm.onnx":
        from test_real_models import token_batches

        return real, name, list(token_batches())[:2]
    if name == "resnet50.onnx":
        first = real.reference_session(real.model_path(name)).get_inputs()[0].name
        return real, name, [{first: RANDOM.normal(size=(1, 3, 224, 224)).astype(np.float32)}]
    stem = name.partition(".")[0]
    return real, f"{stem}.onnx", list(real.ocr_feeds(stem.removeprefix("ocr_")))[2:]


@pytest.mark.skipif("TENSLET_TEST_ALL" not in os.environ, reason="make test-gpu and make test-models run it")
@both_ways
@pytest.mark.parametrize(
    "name", ["minilm.onnx", "resnet50.onnx", "ocr_detector.onnx", "ocr_recognizer.onnx", "ocr_recognizer.pdmodel"]
)
def test_a_published_model(device, name, compiled):
    real, reference, feeds = published(name)
    model = tl.Model.load(real.model_path(name), compile=compiled, device=device)
    session = real.reference_session(real.model_path(reference))
    fallbacks = tl.cpu_fallbacks()
    for arrays in feeds:
        inputs = {key: tl.asarray(value).to(device) for key, value in arrays.items()}
        # An ordinary run, one that is recorded, and a replay.
        runs = [model.run(inputs) for _ in range(1 + compiled)]
        counts = counted(device, lambda inputs=inputs, runs=runs: runs.append(model.run(inputs)))
        assert counts["waits"] == 0
        assert not compiled or (counts["uploads"], counts["replays"]) == (0, 1)
        for output, expected in zip(model.output_names, session.run(None, arrays), strict=True):
            real.check_close(runs[0][output].cpu(), expected)
            assert len({np.asarray(run[output].cpu()).tobytes() for run in runs}) == 1
    assert tl.cpu_fallbacks() == fallbacks
