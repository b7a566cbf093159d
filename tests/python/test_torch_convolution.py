import numpy as np
import pytest
import torch

import tenslet as tl


def draw_call(random, transposed):
    """A function's name, its tensors and its options."""
    count, groups = int(random.integers(1, 4)), int(random.choice([1, 1, 2, 5]))
    ins, outs = random.choice([1, 1, 3, 16, 21, 64], 2)

    def each(low, high):
        return tuple(random.integers(low, high + 1, count).tolist())

    kernel = each(1, 6 - count)
    options = {"stride": each(1, 3), "padding": each(0, 3), "dilation": each(1, 3), "groups": groups}
    windows = (np.array(kernel) - 1) * options["dilation"] + 1
    if transposed:
        options["output_padding"] = tuple(random.integers(np.maximum(options["stride"], options["dilation"])).tolist())
        options["padding"] = tuple(np.minimum(options["padding"], (windows - 1) // 2).tolist())
        extents, weight = each(1, 12 // count), (ins * groups, outs, *kernel)
    else:
        if random.random() < 0.2:
            options |= {"stride": 1, "padding": str(random.choice(["same", "valid"]))}
        extents, weight = windows + each(0, 12 // count), (outs * groups, ins, *kernel)
    batch = [(), (1,), (3,)][random.integers(3)]
    shapes = [(*batch, ins * groups, *extents), weight, (outs * groups,)][: random.integers(2, 4)]
    name = f"conv{'_transpose' if transposed else ''}{count}d"
    return name, [random.standard_normal(shape) for shape in shapes], options


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_results_and_gradients_match(seed, transposed):
    random = np.random.default_rng(seed)
    name, arrays, options = draw_call(random, transposed)
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = getattr(torch.nn.functional, name)(*theirs, **options)
    gradient = random.standard_normal(result.shape)
    expected = [result.detach(), *torch.autograd.grad(result, theirs, torch.tensor(gradient))]

    for dtype in [np.float32, np.float64]:
        ours = [tl.asarray(array.astype(dtype)) for array in arrays]
        for tensor in ours:
            tensor.requires_grad = True
        result = getattr(tl.nn.functional, name)(*ours, **options)
        actual = [result.detach(), *tl.grad(result, ours, tl.asarray(gradient.astype(dtype)))]
        for got, wanted in zip(actual, expected, strict=True):
            assert got.shape == wanted.shape
            tolerance = 32 * np.finfo(dtype).eps * max(1, wanted.abs().max().item())
            np.testing.assert_allclose(got, wanted.numpy(), rtol=0, atol=tolerance)
