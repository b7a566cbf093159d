"""ONNX's operators for networks, on the attributes, old opsets and bad input that its node cases leave out."""

import itertools

import numpy as np
import onnx.parser
import pytest
from onnx_graphs import run_ort, run_ours, run_reference, single_node_model

import tenslet as tl

SEEDS = range(4)
AUTO_PADS = ["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


class Draws:
    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)

    def floats(self, *shape):
        return self.generator.standard_normal(shape).astype(np.float32)

    def between(self, low, high, *shape):
        return self.generator.uniform(low, high, shape).astype(np.float32)

    def integer(self, low, high):
        return int(self.generator.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def ours(op, inputs, outputs=1, opset=22, **attributes):
    return run_ours(single_node_model(op, inputs, outputs, opset, **attributes), inputs)


def assert_close(results, expected, message="", tolerance=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, err_msg=message, strict=True)


def compare(op, inputs, outputs=1, opset=22, oracle=run_ort, **attributes):
    model = single_node_model(op, inputs, outputs, opset, **attributes)
    shown = {name: value if value is None or value.size <= 8 else value.shape for name, value in inputs.items()}
    assert_close(run_ours(model, inputs), oracle(model, inputs), f"{op} {opset} of {shown} with {attributes}")


# Convolutions and pools.


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    x = Draws().floats(1, 2, 3, 6, 5)
    attributes = {"kernel_shape": [3] * 3, "strides": [3] * 3, "pads": [1] * 6, "ceil_mode": 1}
    assert ours("MaxPool", {"x": x}, **attributes)[0].shape == (1, 2, 2, 3, 2)
    compare("MaxPool", {"x": x}, **attributes)


def test_same_padding_counts_the_dilation():
    inputs = {"x": floats([[1, 2, 3, 4, 5]]), "w": ones(1, 1, 3)}
    assert ours("Conv", inputs, dilations=[2], auto_pad="SAME_UPPER")[0].tolist() == [[[4, 6, 9, 6, 8]]]


def draw_windows(draws, rank):
    """Windows that every ONNX Runtime operator takes: their pads are below their extents, and SAME is not dilated."""
    kernel = draws.integers(1, 3, rank)
    auto_pad = draws.choice(AUTO_PADS)
    attributes = {"kernel_shape": kernel, "auto_pad": auto_pad, "strides": [draws.integer(1, size) for size in kernel]}
    if auto_pad == "NOTSET":
        attributes["pads"] = [draws.integer(0, size - 1) for size in kernel * 2]
        attributes["strides"] = draws.integers(1, 3, rank)
        attributes["dilations"] = draws.integers(1, 2, rank)
    return attributes


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(op, rank):
    draws = Draws(rank)
    for _ in range(15):
        attributes = draw_windows(draws, rank)
        groups, before, after = draws.integers(1, 3, 3)
        channels = (groups * after, before) if op == "Conv" else (groups * before, after)
        if op == "ConvTranspose" and attributes["auto_pad"] == "NOTSET":
            attributes["output_padding"] = [draws.integer(0, stride - 1) for stride in attributes["strides"]]
        inputs = {
            "x": draws.floats(2, groups * before, *draws.integers(5, 8, rank)),
            "w": draws.floats(*channels, *attributes["kernel_shape"]),
            "b": draws.choice([None, draws.floats(groups * after)]),
        }
        compare(op, inputs, opset=draws.choice([7, 11, 22]), group=groups, **attributes)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_output_shape_decides_the_padding(auto_pad):
    draws = Draws()
    inputs = {"x": draws.floats(1, 2, 4, 4), "w": draws.floats(2, 3, 3, 3)}
    for shape in [[9, 8], [7, 6], [10, 9]]:
        compare("ConvTranspose", inputs, strides=[2, 2], output_shape=shape, auto_pad=auto_pad)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools(rank):
    draws = Draws(rank)
    for _ in range(20):
        attributes = draw_windows(draws, rank)
        attributes["ceil_mode"] = draws.integer(0, 1) if attributes["auto_pad"] == "NOTSET" else 0
        x = draws.floats(2, 3, *draws.integers(5, 8, rank))
        compare("MaxPool", {"x": x}, 2, storage_order=draws.integer(0, 1), **attributes)
        compare("MaxPool", {"x": (x * 30).astype(np.int8)}, **attributes)
        compare("AveragePool", {"x": x}, opset=19, count_include_pad=draws.integer(0, 1), **attributes)
        compare("LpPool", {"x": x}, opset=18, p=draws.integer(1, 3), **attributes)
    compare("GlobalLpPool", {"x": x}, opset=7, p=3)


def test_a_pool_keeps_one_window_that_overhangs_by_less_than_a_stride():
    inputs = {"x": Draws().floats(2, 3, 1, 5)}
    compare("MaxPool", inputs, kernel_shape=[2, 2], strides=[2, 2])
    compare("AveragePool", inputs, opset=19, kernel_shape=[2, 2], strides=[2, 2])


def test_average_pool_over_four_axes():
    x = Draws().floats(1, 2, 4, 4, 2, 2)
    expected = x.reshape(1, 2, 2, 2, 2, 2, 1, 2, 1, 2).mean((3, 5, 7, 9))
    assert_close(ours("AveragePool", {"x": x}, kernel_shape=[2] * 4, strides=[2] * 4), [expected])


def test_max_unpool_puts_maxima_back():
    windows = {"kernel_shape": [2, 3], "strides": [2, 3]}
    values, indices = ours("MaxPool", {"x": Draws().floats(2, 3, 4, 6)}, 2, **windows)
    compare("MaxUnpool", {"x": values, "i": indices}, opset=11, **windows)


@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (2, 3, 5, 7), (2, 2, 7), (1, 2, 3, 5, 4)])
@pytest.mark.parametrize("pad", [0, 1])
def test_max_unpool_counts_its_indices_in_the_output_shape(shape, pad):
    x, rank = Draws().floats(*shape), len(shape) - 2
    windows = {"kernel_shape": [2] * rank, "strides": [2] * rank, "pads": [pad] * 2 * rank}
    values, indices = ours("MaxPool", {"x": x}, 2, **windows)
    (result,) = ours("MaxUnpool", {"x": values, "i": indices, "shape": np.array(shape)}, **windows)
    np.testing.assert_array_equal(result, np.where(np.isin(x, values), x, 0), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_patches(seed):
    draws = Draws(seed)
    windows = {
        "strides": draws.integers(1, 2, 2),
        "dilations": draws.integers(1, 2, 2),
        "pads": draws.integers(0, 2, 4),
    }
    inputs = {"x": draws.floats(2, 4, 5, 6), "w": draws.floats(6, 2, 2, 3)}
    extents = run_ort(single_node_model("Conv", inputs, group=2, **windows), inputs)[0].shape[2:]
    inputs |= {"offset": draws.floats(2, 24, *extents), "b": draws.floats(6), "mask": draws.floats(2, 12, *extents)}
    compare("DeformConv", inputs, group=2, offset_group=2, **windows)
    columns = draws.floats(2, 18, extents[0] * extents[1])
    compare("Col2Im", {"x": columns, "image": np.array([5, 6]), "block": np.array([2, 3])}, **windows)


# Normalisations.


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5), (2, 4, 3, 2, 2)])
def test_normalisations_by_channel(shape):
    draws = Draws()
    x = draws.floats(*shape)
    affine = {"x": x, "scale": draws.floats(4), "bias": draws.floats(4)}
    batch = affine | {"mean": draws.floats(4), "var": draws.between(0.5, 2, 4)}
    for opset in [7, 9, 15]:
        compare("BatchNormalization", batch, opset=opset, epsilon=0.1)
    compare("BatchNormalization", batch, 3, 15, run_reference, training_mode=1, momentum=0.7)
    each = {name: draws.between(0.5, 2, *shape[1:]) for name in batch} | {"x": x}
    compare("BatchNormalization", each, opset=7, spatial=0)
    by_channel = run_ort(single_node_model("BatchNormalization", batch, opset=8), batch)
    assert_close(ours("BatchNormalization", batch, opset=8, spatial=0), by_channel)
    compare("InstanceNormalization", affine, oracle=run_reference)
    compare("GroupNormalization", affine, opset=21, num_groups=2)

    groups = x.reshape(shape[0], 2, -1)
    scale, bias = draws.floats(2, 2, 1)
    expected = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5) * scale + bias
    inputs = {"x": x, "scale": scale[:, 0], "bias": bias[:, 0]}
    assert_close(ours("GroupNormalization", inputs, opset=18, num_groups=2), [expected.reshape(shape)])


@pytest.mark.parametrize("shape", [(3, 4), (4,), (3, 1), (1, 3, 4), (2, 1, 4)])
def test_layer_parameters_broadcast(shape):
    draws = Draws()
    inputs = {"x": draws.floats(2, 3, 4), "scale": draws.floats(*shape)}
    compare("RMSNormalization", inputs, 1, 23, run_reference, axis=1)
    compare("LayerNormalization", inputs | {"bias": draws.floats(*shape)}, 3, 17, run_reference, axis=1)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 9])
def test_local_response_normalisation(size):
    x = Draws().floats(2, 5, 3, 4)
    sums = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(5)]
    expected = x / (2 + 0.5 / size * np.stack(sums, 1)) ** 0.75
    assert_close(ours("LRN", {"x": x}, size=size, alpha=0.5, bias=2.0), [expected])


def test_unseeded_dropout_draws_anew():
    inputs = {"x": ones(100, 100), "ratio": np.float32(0.25), "training": np.bool_(True)}
    (y, mask), (_, other) = ours("Dropout", inputs, 2), ours("Dropout", inputs, 2)
    assert_close([y], [mask / np.float32(0.75)])
    assert mask.mean() == pytest.approx(0.75, abs=0.03)
    assert (mask != other).any()


# Resizing and sampling.

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def test_a_result_too_large_for_memory_is_refused_at_once():
    inputs = {"x": ones(1, 1, 2, 2), "roi": None, "scales": None, "sizes": np.array([1, 1, 2**31 - 1, 2**20])}
    with pytest.raises(MemoryError):
        ours("Resize", inputs)


@pytest.mark.parametrize("scale", [0.7, 1.5])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_corners_are_aligned_to_the_whole_extent(mode, scale):
    inputs = {"x": Draws().floats(1, 1, 5, 7), "roi": None, "scales": floats(1, 1, scale, scale)}
    compare("Resize", inputs, opset=19, mode=mode, coordinate_transformation_mode="align_corners")


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
def test_nearest_resize(coordinates, rounding):
    draws = Draws()
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    opset = 11 if coordinates == "tf_half_pixel_for_nn" else 19
    nothing = floats() if opset == 11 else None
    for _ in range(12):
        x = draws.floats(1, 2, *draws.integers(1, 20, 2))
        sizes = np.array([1, 2, *draws.integers(1, 40, 2)])
        inputs = {"x": x, "roi": nothing, "scales": nothing, "sizes": sizes}
        compare("Resize", inputs, opset=opset, constants=("roi", "scales", "sizes"), **attributes)
    for scales in [(1, 1, 2, 2), (1, 1, 8, 3), (1, 2, 0.5, 1), (2, 3, 0.25, 1.5)]:
        inputs = {"x": draws.floats(2, 3, 8, 6), "roi": nothing, "scales": floats(*scales)}
        compare("Resize", inputs, opset=opset, **attributes)


@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_crop_and_resize"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolating_resize(mode, coordinates):
    draws = Draws()
    for antialias, exclude_outside, _ in itertools.product([0, 1], [0, 1], range(5)):
        shape = draws.integers(3, 7, draws.integer(1, 5))
        sizes = [draws.choice([extent, draws.integer(2, 11)]) for extent in shape]
        region = np.concatenate([draws.between(-0.3, 0.4, len(shape)), draws.between(0.6, 1.3, len(shape))])
        is_crop = coordinates == "tf_crop_and_resize"
        compare(
            "Resize",
            {"x": draws.floats(*shape), "roi": region if is_crop else None, "scales": None, "sizes": np.array(sizes)},
            oracle=run_reference,
            mode=mode,
            coordinate_transformation_mode=coordinates,
            antialias=antialias,
            exclude_outside=exclude_outside,
            cubic_coeff_a=draws.choice([-0.75, -0.5]),
            extrapolation_value=3.0,
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizes(mode):
    x = Draws().floats(1, 2, 10, 5)
    compare("Upsample", {"x": x}, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    compare("Upsample", {"x": x, "scales": floats(1, 1, 3, 2.5)}, opset=9, mode=mode)
    compare("Resize", {"x": x, "scales": floats(1, 1, 0.7, 1.7)}, opset=10, mode=mode)


def test_integers_are_interpolated_then_rounded_and_saturated():
    x = np.array([[0, 255, 255, 0, 7, 250]], np.uint8)
    compare("Resize", {"x": x, "roi": None, "scales": floats(1, 4)}, oracle=run_reference, mode="cubic")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_keeps_channels_last(mode):
    x = Draws().floats(1, 6, 5, 8).transpose(0, 3, 1, 2)
    inputs = {"x": x, "roi": None, "scales": floats(1, 1, 2, 2)}
    assert ours("Resize", inputs, mode=mode)[0].transpose(0, 2, 3, 1).flags.c_contiguous
    compare("Resize", inputs, mode=mode)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    draws = Draws()
    for rank, mode, corners in itertools.product([1, 2, 3], ["linear", "nearest"], [0, 1]):
        inputs = {"x": draws.floats(2, 2, *[4] * rank), "grid": draws.between(-1.5, 1.5, 2, *[3] * rank, rank)}
        oracle = run_reference if rank == 1 else run_ort
        compare("GridSample", inputs, 1, 20, oracle, mode=mode, padding_mode=padding, align_corners=corners)
    inputs = {"x": draws.floats(2, 2, 4, 5), "grid": draws.between(-1, 1, 2, 3, 3, 2)}
    compare("GridSample", inputs, opset=16, mode="bicubic", padding_mode=padding)


# Recurrent layers.

CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}


def draw_recurrence(draws, op, directions, steps=5):
    width = CELLS[op][0] * 4
    inputs = {
        "x": draws.floats(steps, 3, 2),
        "w": draws.floats(directions, width, 2) / 2,
        "r": draws.floats(directions, width, 4) / 2,
        "b": draws.choice([None, draws.floats(directions, 2 * width)]),
        "lengths": draws.choice([None, np.array(draws.integers(0, steps, 3), np.int32)]),
        "h": draws.choice([None, draws.floats(directions, 3, 4)]),
    }
    if op == "LSTM":
        inputs["c"] = draws.choice([None, draws.floats(directions, 3, 4)])
        inputs["p"] = draws.choice([None, draws.floats(directions, 12)])
    return inputs


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", CELLS)
def test_recurrent_layers(op, direction):
    draws = Draws()
    outputs = 3 if op == "LSTM" else 2
    for _ in range(12):
        inputs = draw_recurrence(draws, op, 2 if direction == "bidirectional" else 1)
        attributes = {"hidden_size": 4, "direction": direction} | draws.choice([{}, {"clip": 0.7}])
        if op != "RNN":
            attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = draws.integer(0, 1)
        compare(op, inputs, outputs, draws.choice([7, 14]), **attributes)

        y, *last = ours(op, inputs, outputs, **attributes)
        swapped = {name: inputs[name].swapaxes(0, 1) for name in "xhc" if inputs.get(name) is not None}
        expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
        assert_close(ours(op, inputs | swapped, outputs, layout=1, **attributes), expected)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 1), (7, 16), (14, 37), (2, 130)])
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_the_usual_cells_run_as_one_op(op, batch, hidden):
    draws = Draws()
    width = CELLS[op][0] * hidden
    inputs = {
        "x": draws.floats(9, batch, 5),
        "w": draws.floats(2, width, 5) / 2,
        "r": draws.floats(2, width, hidden) / hidden**0.5,
        "b": draws.floats(2, 2 * width),
        "lengths": np.array(draws.integers(1, 9, batch), np.int32),
        "h": draws.floats(2, batch, hidden),
    }
    attributes = {"hidden_size": hidden, "direction": "bidirectional"} | {"GRU": {"linear_before_reset": 1}}.get(op, {})
    compare(op, inputs, 2, 14, **attributes)
    model = tl.Model.load(single_node_model(op, inputs, 2, 14, **attributes).SerializeToString())
    assert [step.op for step in model.profile(inputs)].count("recurrence") == 1
    with pytest.raises(tl.ArgumentError, match=f"{op} node.*sequence_lens from 0 to 9, got 10"):
        model.run(inputs | {"lengths": np.full(batch, 10, np.int32)})


@pytest.mark.parametrize(
    "name",
    ["Relu", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu", "Softsign", "Softplus"],
)
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_recurrent_activations(op, name):
    compare(
        op,
        draw_recurrence(Draws(), op, 1, 3),
        2,
        14,
        hidden_size=4,
        activations=["HardSigmoid", name, "Tanh"][: CELLS[op][1]],
        activation_alpha=[0.25, 0.5],
        activation_beta=[0.4, 0.75],
    )


def test_no_steps_leave_the_state():
    inputs = {
        "x": ones(0, 3, 2),
        "w": ones(1, 4, 2),
        "r": ones(1, 4, 4),
        "b": None,
        "lengths": None,
        "h": ones(1, 3, 4),
    }
    assert_close(ours("RNN", inputs, 2, hidden_size=4), [ones(0, 1, 3, 4), ones(1, 3, 4)])


# Attention, spectra and detection.


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("outputs", [3, 4])
def test_attention_with_a_cache_and_masks(outputs, seed):
    draws = Draws(seed)
    visible = draws.floats(3, 5) > 0
    visible[:, 0] = True
    inputs = {
        "q": draws.floats(2, 4, 3, 8),
        "k": draws.floats(2, 2, 3, 8),
        "v": draws.floats(2, 2, 3, 6),
        "mask": [visible, draws.floats(2, 1, 3, 5)][seed % 2],
        "past_key": draws.floats(2, 2, 2, 8),
        "past_value": draws.floats(2, 2, 2, 6),
    }
    compare("Attention", inputs, outputs, 23, is_causal=seed // 2, qk_matmul_output_mode=3 if outputs == 4 else 0)


@pytest.mark.parametrize("parts", [1, 2])
def test_spectra(parts):
    draws = Draws()
    x = draws.floats(2, 7, 6, parts)
    for axis, length, inverse in itertools.product([1, -2], [4, 9], [0, 1]):
        compare("DFT", {"x": x, "length": np.array(length)}, 1, 17, run_reference, axis=axis, inverse=inverse)
    inputs = {"x": draws.floats(2, 30, parts), "step": np.array(4), "window": draws.floats(9)}
    compare("STFT", inputs, oracle=run_reference, onesided=2 - parts)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_phase_of_a_steady_signal_is_not_nan(compiled):
    """PyTorch exports atan2 as a division, and the small bins here cancel to 0 / 0 in float32."""
    text = """<ir_version: 10, opset_import: ["" : 20]>
        g (float[b, n] x, float[20] window) => (spectrum, phase) <int64 step = {5}> {
            spectrum = STFT(x, step, window)
            real, imaginary = Split<axis = 3, num_outputs = 2>(spectrum)
            slope = Div(imaginary, real)
            phase = Atan(slope) }"""
    window = (0.5 - 0.5 * np.cos(np.arange(20, dtype=np.float32) * np.float32(np.pi / 10))).astype(np.float32)
    x = np.repeat(Draws().floats(200, 1), 20, axis=1)
    model = tl.Model.load(onnx.parser.parse_model(text).SerializeToString(), compile=compiled)
    spectrum, phase = map(np.asarray, model.run({"x": x, "window": window}).values())
    exact = np.fft.rfft(x.astype(np.float64) * window)
    np.testing.assert_allclose(spectrum[:, 0, :, 0] + 1j * spectrum[:, 0, :, 1], exact, rtol=1e-5)
    assert np.isfinite(phase).all()


EXPORTED_PHASE = """<ir_version: 10, opset_import: ["" : 20]>
    g (float[b, n, 1] x) => (phase)
        <int64 step = {{8}}, int64 first = {{0}}, int64 second = {{1}},
         float zero = {{0}}, float pi = {{3.14159274}}> {{
        parts = {parts}
        real = Gather<axis = -1>(parts, first)
        imaginary = Gather<axis = -1>(parts, second)
        slope = Div(imaginary, real)
        angle = Atan(slope)
        is_above = Greater(imaginary, zero)
        above = Add(angle, pi)
        below = Sub(angle, pi)
        turned = Where(is_above, above, below)
        is_left = Less(real, zero)
        phase = Where(is_left, turned, angle) }}"""


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("parts", ['STFT(x, step, "", step)', "DFT<onesided = 1>(x)"])
def test_the_exported_phase_of_a_spectrum_is_its_angle(parts, compiled):
    x = np.concatenate([np.zeros((1, 8), np.float32), -ones(1, 8), Draws().floats(20, 8)])
    proto = onnx.parser.parse_model(EXPORTED_PHASE.format(parts=parts))
    phase = tl.Model.load(proto.SerializeToString(), compile=compiled).run({"x": x[..., None]})["phase"]
    phase, spectrum = np.asarray(phase).reshape(22, 5), np.fft.rfft(x.astype(np.float64))
    assert np.isfinite(phase).all()
    # The angle of a zero depends on the signs of its parts.
    np.testing.assert_allclose(phase[spectrum != 0], np.angle(spectrum[spectrum != 0]), atol=1e-5)


def test_the_same_nodes_on_other_values_are_taken_as_they_are():
    proto = onnx.parser.parse_model(EXPORTED_PHASE.format(parts="Concat<axis = -1>(x, x)"))
    inputs = {"x": floats([[0], [-1], [2]])}
    (expected,) = run_ort(proto, inputs)
    assert np.isnan(expected[0, 0])
    assert_close(run_ours(proto, inputs), [expected])


@pytest.mark.parametrize(("bands", "length", "rate"), [(80, 400, 16000), (40, 64, 8000), (13, 512, 22050)])
def test_mel_weight_matrix(bands, length, rate):
    sizes = {"bands": np.array(bands), "length": np.array(length), "rate": np.array(rate)}
    compare("MelWeightMatrix", sizes | {"lower": np.array(20, np.float32), "upper": np.array(rate / 2, np.float32)})


@pytest.mark.parametrize("seed", SEEDS)
def test_non_max_suppression(seed):
    draws = Draws(seed)
    inputs = {
        "boxes": draws.between(0, 10, 2, 60, 4),
        "scores": draws.between(0, 1, 2, 3, 60).round(1),
        "most": np.array([draws.choice([5, 100])]),
        "overlap": floats(0.3),
        "threshold": [None, floats(0.5), floats(2), floats(0)][seed],
    }
    compare("NonMaxSuppression", inputs, center_point_box=seed % 2)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions(mode, samples):
    draws = Draws(samples)
    corners = draws.between(-6, 20, 12, 2)
    boxes = np.concatenate([corners, corners + draws.between(0, 16, 12, 2)], 1)
    x, batches = draws.floats(2, 3, 9, 11), np.array(draws.integers(0, 1, 12))
    attributes = {"mode": mode, "sampling_ratio": samples, "spatial_scale": 0.5, "output_height": 2, "output_width": 3}
    for opset in [10, 16]:
        compare("RoiAlign", {"x": x, "rois": boxes, "batches": batches}, opset=opset, **attributes)
    rois = np.column_stack([batches, boxes]).astype(np.float32)
    compare("MaxRoiPool", {"x": x, "rois": rois}, opset=7, pooled_shape=[2, 3], spatial_scale=0.5)


# Gradients.

SIGNAL = (1, 2, 4, 5)
DIFFERENTIATED = [
    ("Conv", [SIGNAL, (3, 2, 2, 2)], {"auto_pad": "SAME_LOWER"}),
    ("DeformConv", [SIGNAL, (1, 2, 2, 2), (1, 8, 3, 4)], {}),
    ("MaxPool", [SIGNAL], {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    ("AveragePool", [SIGNAL], {"kernel_shape": [2, 2], "dilations": [2, 1], "pads": [1, 0, 0, 1]}),
    ("BatchNormalization", [SIGNAL, (2,), (2,), (2,), (2,)], {}),
    ("LRN", [SIGNAL], {"size": 2, "alpha": 0.5}),
    ("Resize", [SIGNAL, None, floats(1, 1, 0.5, 2)], {"mode": "cubic", "antialias": 1}),
    ("LSTM", [(3, 1, 2), (2, 8, 2), (2, 8, 2), (2, 16)], {"hidden_size": 2, "direction": "bidirectional"}),
    ("Attention", [SIGNAL] * 3, {"softcap": 2.0, "is_causal": 1}),
    ("STFT", [(1, 9, 1), np.array(2), (4,)], {}),
    ("RoiAlign", [SIGNAL, np.array([[0.5, 0, 3, 2.5]]), np.array([0])], {"output_width": 2}),
    ("RoiAlign", [SIGNAL, np.array([[0.5, 0, 3, 2.5]]), np.array([0])], {"output_width": 2, "mode": "max"}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), DIFFERENTIATED)
def test_gradients_agree_with_finite_differences(op, operands, attributes):
    generator = np.random.default_rng(0)
    inputs = {f"input{index}": operand for index, operand in enumerate(operands)}
    varied = {name: generator.uniform(0.1, 0.9, shape) for name, shape in inputs.items() if isinstance(shape, tuple)}
    fixed = [name for name in inputs if name not in varied]
    model = tl.Model.load(single_node_model(op, inputs | varied, 1, 23, fixed, **attributes).SerializeToString())

    def loss(values):
        return tl.sum(tl.sin(model.run(values)["output0"]))

    leaves = {name: tl.asarray(value) for name, value in varied.items()}
    for leaf in leaves.values():
        leaf.requires_grad = True
    loss(leaves).backward()
    for name, value in varied.items():
        step = generator.standard_normal(value.shape) * 1e-6
        change = float(loss(varied | {name: value + step})) - float(loss(varied | {name: value - step}))
        assert np.sum(np.asarray(leaves[name].grad) * step) == pytest.approx(change / 2, rel=1e-4, abs=1e-13)


# Bad input.

HUGE = 2**62
PICTURE = ones(1, 2, 4, 4)
FILTERS = ones(2, 2, 3, 3)
SEQUENCE = [ones(3, 1, 2), ones(1, 8, 2), ones(1, 8, 2)]
BOX = floats([0, 0, 2, 2])

REFUSALS = [
    ("Conv", [PICTURE, FILTERS], {"strides": [0, 1]}, tl.FormatError, "strides"),
    ("Conv", [PICTURE, FILTERS], {"pads": [1, 1]}, tl.FormatError, "pads"),
    ("Conv", [PICTURE, FILTERS], {"dilations": [HUGE, 1]}, tl.FormatError, "dilations"),
    ("Conv", [PICTURE, FILTERS], {"auto_pad": "SAME"}, tl.FormatError, "auto_pad"),
    ("Conv", [PICTURE, FILTERS], {"kernel_shape": [2, 2]}, tl.ShapeError, "kernel_shape"),
    ("Conv", [PICTURE, FILTERS], {"group": 0}, tl.ShapeError, "group"),
    ("Conv", [ones(4, 4), FILTERS], {}, tl.ShapeError, "spatial axes"),
    ("ConvTranspose", [PICTURE, FILTERS], {"output_shape": [5]}, tl.FormatError, "output_shape"),
    ("ConvTranspose", [PICTURE, FILTERS], {"output_shape": [HUGE, HUGE]}, tl.ShapeError, "shape"),
    ("DeformConv", [PICTURE, FILTERS, ones(1, 9, 2, 2)], {}, tl.ShapeError, "offset"),
    ("Col2Im", [ones(1, 4, 5), np.array([4, 4]), np.array([2, 2])], {}, tl.ShapeError, "input of shape"),
    ("Col2Im", [ones(1, 4, 9), np.array([4, 4]), np.array([2])], {}, tl.ShapeError, "kernel"),
    ("CausalConvWithState", [ones(1, 2, 4), ones(2, 1, 0)], {}, tl.ShapeError, "weight"),
    ("MaxPool", [PICTURE], {"kernel_shape": [2]}, tl.ShapeError, "kernel"),
    ("MaxPool", [PICTURE], {"kernel_shape": [5, 5]}, tl.ShapeError, "window"),
    ("AveragePool", [PICTURE], {}, tl.FormatError, "kernel_shape"),
    ("LpPool", [PICTURE], {"kernel_shape": [2, 2], "p": 0}, tl.FormatError, '"p"'),
    ("MaxUnpool", [ones(1, 1, 1), np.array([[[2]]])], {"kernel_shape": [2]}, tl.IndexError, "2"),
    ("BatchNormalization", [PICTURE, ones(2), ones(2), ones(3), ones(2)], {}, tl.ShapeError, "mean"),
    ("GroupNormalization", [PICTURE, ones(2), ones(2)], {"num_groups": 0}, tl.FormatError, "num_groups"),
    ("InstanceNormalization", [ones(2), ones(2), ones(2)], {}, tl.ShapeError, "N, C"),
    ("LayerNormalization", [PICTURE, ones(4)], {"axis": 4}, tl.IndexError, "axis"),
    ("LayerNormalization", [PICTURE, ones(3)], {}, tl.ShapeError, "broadcast"),
    ("LRN", [PICTURE], {"size": 0}, tl.FormatError, "size"),
    ("Dropout", [PICTURE, np.float32(1), np.bool_(True)], {}, tl.ArgumentError, "ratio"),
    ("Resize", [PICTURE], {}, tl.FormatError, "neither"),
    ("Resize", [PICTURE, None, floats(2, 2)], {}, tl.ShapeError, "4 values"),
    ("Resize", [PICTURE, None, floats(1, 1, np.nan, 2)], {}, tl.ArgumentError, "scales"),
    ("Resize", [PICTURE, None, floats(1, 1, 1e30, 2)], {}, tl.ShapeError, "extent"),
    ("Resize", [PICTURE, None, None, np.array([1, 2, -1, 2])], {}, tl.ShapeError, "extent"),
    ("Resize", [ones(0), None, None, np.array([2])], {}, tl.ShapeError, "elements"),
    ("Resize", [PICTURE, None, floats(2, 2)], {"axes": [2, -2]}, tl.IndexError, "ax"),
    ("GridSample", [PICTURE, ones(1, 2, 2, 3)], {}, tl.ShapeError, "grid"),
    ("LSTM", SEQUENCE, {"hidden_size": 3}, tl.ShapeError, "R"),
    ("LSTM", SEQUENCE, {"direction": "bidirectional"}, tl.ShapeError, "R"),
    ("LSTM", SEQUENCE, {"activations": ["Tanh"]}, tl.FormatError, "3 activations"),
    ("LSTM", SEQUENCE, {"activations": ["Tanh", "Tanh", "Mish"]}, tl.FormatError, "Mish"),
    ("LSTM", [*SEQUENCE, None, np.array([4], np.int32)], {}, tl.ArgumentError, "sequence_lens"),
    ("Attention", [ones(1, 2, 4)] * 3, {"q_num_heads": 3, "kv_num_heads": 1}, tl.ShapeError, "3 heads"),
    ("Attention", [PICTURE, ones(1, 0, 4, 4), ones(1, 0, 4, 4)], {}, tl.ShapeError, "key"),
    ("Attention", [PICTURE, PICTURE, PICTURE, ones(3, 4)], {}, tl.ShapeError, "attn_mask"),
    ("RotaryEmbedding", [PICTURE, ones(4, 2), ones(4, 2), np.full((1, 4), 4)], {}, tl.IndexError, "4"),
    ("LinearAttention", [ones(1, 2, 4)] * 3, {"q_num_heads": 1, "kv_num_heads": 1}, tl.FormatError, "decay"),
    ("NegativeLogLikelihoodLoss", [ones(1, 3), np.array([3])], {}, tl.IndexError, "3"),
    ("DFT", [ones(1, 4, 3)], {}, tl.ShapeError, "1 or 2"),
    ("DFT", [ones(1, 4, 1), None, np.array(-1)], {}, tl.IndexError, "axis"),
    ("STFT", [ones(1, 8, 1), np.array(0), ones(4)], {}, tl.ArgumentError, "frame_step"),
    ("HannWindow", [np.array(-1)], {}, tl.ArgumentError, "size"),
    ("NonMaxSuppression", [ones(1, 3, 4), ones(1, 1, 2)], {}, tl.ShapeError, "boxes"),
    ("RoiAlign", [PICTURE, BOX, np.array([1])], {}, tl.IndexError, "batch index"),
    ("RoiAlign", [PICTURE, BOX * np.float32(np.nan), np.array([0])], {}, tl.ArgumentError, "finite"),
    ("RoiAlign", [PICTURE, BOX * np.float32(1e30), np.array([0])], {}, tl.ArgumentError, "samples"),
    ("MaxRoiPool", [PICTURE, BOX], {"pooled_shape": [1, 1]}, tl.ShapeError, "rois"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "error", "cause"), REFUSALS)
def test_bad_input_is_refused(op, operands, attributes, error, cause):
    inputs = {f"input{index}": operand for index, operand in enumerate(operands)}
    with pytest.raises(error, match=f"{op}.*{cause}"):
        ours(op, inputs, 2 if op in {"CausalConvWithState", "LinearAttention"} else 1, 27, **attributes)
