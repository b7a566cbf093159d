"""Optimizers against NumPy, schedules against their formulas, and clipping."""

import gc
import math
import weakref

import numpy as np
import pytest

import tenslet as tl
from tenslet.nn.utils import clip_grad_norm_, clip_grad_value_
from tenslet.optim import SGD, Adam, AdamW, lr_scheduler


def parameter(values, dtype=tl.float64):
    tensor = tl.astype(tl.asarray(np.array(values, dtype=np.float64)), dtype)
    tensor.requires_grad = True
    return tensor


def values(tensor):
    return np.array(tl.astype(tensor.detach(), tl.float64))


def sgd_by_numpy(weight, gradients, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    velocity = None
    for gradient in gradients:
        gradient = (-gradient if maximize else gradient) + weight_decay * weight
        if momentum:
            velocity = gradient if velocity is None else momentum * velocity + (1 - dampening) * gradient
            gradient = gradient + momentum * velocity if nesterov else velocity
        weight = weight - lr * gradient
    return weight


def adam_by_numpy(
    weight, gradients, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, maximize=False, shrink=0
):
    mean = square = greatest = 0
    for step, gradient in enumerate(gradients, 1):
        gradient = (-gradient if maximize else gradient) + weight_decay * weight
        mean = betas[0] * mean + (1 - betas[0]) * gradient
        square = betas[1] * square + (1 - betas[1]) * gradient**2
        greatest = np.maximum(greatest, square) if amsgrad else square
        direction = mean / (1 - betas[0] ** step) / (np.sqrt(greatest / (1 - betas[1] ** step)) + eps)
        weight = weight * (1 - lr * shrink) - lr * direction
    return weight


def adamw_by_numpy(weight, gradients, weight_decay=0.01, **options):
    return adam_by_numpy(weight, gradients, shrink=weight_decay, **options)


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize(("dtype", "tolerance"), [(tl.float64, 1e-13), (tl.float32, 5e-6), (tl.float16, 1e-2)])
@pytest.mark.parametrize(
    ("kind", "by_numpy", "options"),
    [
        (SGD, sgd_by_numpy, {}),
        (SGD, sgd_by_numpy, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (SGD, sgd_by_numpy, {"momentum": 0.8, "nesterov": True, "maximize": True}),
        (Adam, adam_by_numpy, {}),
        (Adam, adam_by_numpy, {"betas": (0.4, 0.6), "eps": 0.1, "weight_decay": 0.2, "amsgrad": True}),
        (AdamW, adamw_by_numpy, {}),
        (AdamW, adamw_by_numpy, {"weight_decay": 0.5, "maximize": True}),
    ],
)
def test_steps_match_numpy(kind, by_numpy, options, dtype, tolerance):
    random = np.random.default_rng(0)
    params = [parameter(random.normal(size=shape), dtype) for shape in [(), (7, 19), (35,)]]
    starts = [values(param) for param in params]
    optimizer = kind(iter(params), lr=0.1, **options)
    seen = [[] for _ in params]
    for step in range(6):
        optimizer.zero_grad()
        # The last parameter misses steps, and so counts its own.
        for param, gradients in list(zip(params, seen, strict=True))[: 3 if step % 2 else 2]:
            param.grad = parameter(random.normal(size=param.shape), dtype).detach()
            gradients.append(values(param.grad))
        optimizer.step()
    for param, start, gradients in zip(params, starts, seen, strict=True):
        np.testing.assert_allclose(values(param), by_numpy(start, gradients, lr=0.1, **options), 0, tolerance)


def test_a_frozen_parameter_is_left_alone():
    frozen, trained = parameter([1.0]), parameter([1.0])
    optimizer = AdamW([frozen, trained], lr=0.5, weight_decay=0.5)
    (frozen * trained).backward()
    frozen.requires_grad = False
    optimizer.step()
    assert frozen.item() == 1
    assert trained.item() == pytest.approx(0.25)
    assert "state.0.step" not in optimizer.state_dict()
    optimizer.zero_grad()
    assert trained.grad is None


def test_groups_are_dicts_that_change_the_optimizer():
    first, second = parameter([1.0]), parameter([1.0])
    optimizer = SGD([{"params": []}, {"params": first, "name": "head"}, {"params": [second], "lr": 0.25}], lr=0.5)
    assert [group["lr"] for group in optimizer.param_groups] == [0.5, 0.5, 0.25]
    assert optimizer.param_groups[1]["name"] == "head"
    assert optimizer.param_groups[1]["params"][0] is first
    assert "betas" not in optimizer.param_groups[0]
    optimizer.param_groups[1]["lr"] *= 4
    (first + second).backward()
    optimizer.step()
    assert (first.item(), second.item()) == (-1, 0.75)
    optimizer.lr = 3
    assert [group["lr"] for group in optimizer.param_groups] == [3, 3, 3]
    with pytest.raises(tl.ArgumentError, match="SGD: expected a finite lr of at least 0, got -1"):
        optimizer.param_groups[0]["lr"] = -1
    assert optimizer.lr == 3


def test_changes_that_would_not_reach_the_optimizer_or_the_schedule_are_refused():
    optimizer = SGD([parameter(1)])
    with pytest.raises(AttributeError, match="append"):
        optimizer.param_groups.append({"params": [parameter(2)]})
    with pytest.raises(AttributeError, match="append"):
        optimizer.param_groups[0]["params"].append(parameter(2))
    with pytest.raises(TypeError, match="item assignment"):
        optimizer.param_groups[0] = {}
    with pytest.raises(AttributeError, match="StepLR: cannot change 'gamma'"):
        lr_scheduler.StepLR(optimizer, 1).gamma = 0.9


def test_schedules_start_from_a_given_initial_lr():
    optimizer = SGD([{"params": parameter(1), "initial_lr": 8}, {"params": parameter(1)}], lr=2)
    schedule = lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
    assert schedule.get_last_lr() == [8, 2]
    optimizer.param_groups[1]["initial_lr"] = 6
    schedule.step()
    assert schedule.get_last_lr() == [4, 3]
    with pytest.raises(tl.ArgumentError, match="SGD: initial_lr"):
        optimizer.add_param_group({"params": parameter(1), "initial_lr": -1})
    assert len(schedule.get_last_lr()) == len(optimizer.param_groups) == 2


def test_a_step_calls_its_closure_with_recording_on():
    param = parameter(3)

    def closure():
        loss = param * param
        loss.backward()
        return loss

    with tl.no_grad():
        assert SGD([param], lr=0.25).step(closure).item() == 9
    assert param.item() == 1.5


def test_amsgrad_can_be_switched_on_between_steps():
    param = parameter([1.0])
    optimizer = Adam([param])
    param.backward()
    optimizer.step()
    optimizer.param_groups[0]["amsgrad"] = np.True_
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    state = optimizer.state_dict()
    assert state["state.0.max_exp_avg_sq"].item() == state["state.0.exp_avg_sq"].item() > 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda p: SGD(p), tl.DTypeError, "SGD: expected parameters in a list, got Tensor"),
        (lambda p: SGD([]), tl.ArgumentError, "at least one"),
        (lambda p: SGD([("name", p)]), tl.DTypeError, "got tuple"),
        (lambda p: SGD([{"lr": 1}]), tl.ArgumentError, "'params'"),
        (lambda p: Adam([p], betas=0.9), tl.DTypeError, "Adam: expected betas to be a pair of numbers, got 0.9"),
        (lambda p: Adam([{"params": p}, {"params": p}]), tl.ArgumentError, "distinct"),
        (lambda p: Adam([p]).load_state_dict(AdamW([p]).state_dict()), tl.ArgumentError, "got that of AdamW"),
        (lambda p: Adam([p]).load_state_dict(SGD([p]).state_dict()), tl.ArgumentError, "unexpected key.*momentum"),
        (lambda p: SGD([p]).load_state_dict(SGD([p, parameter(1)]).state_dict()), tl.ArgumentError, "got 2 from 0"),
        (lambda p: lr_scheduler.StepLR(SGD([p]), 0), tl.ArgumentError, "StepLR: expected step_size to be at least 1"),
        (lambda p: lr_scheduler.StepLR([p], 1), tl.DTypeError, "expected an optimizer"),
        (lambda p: lr_scheduler.StepLR(SGD([p]), 2.0), tl.DTypeError, "StepLR: expected step_size to be an integer"),
        (lambda p: lr_scheduler.CosineAnnealingLR(SGD([p]), 10 / 2), tl.DTypeError, "T_max to be an integer, got 5.0"),
        (lambda p: lr_scheduler.MultiStepLR(SGD([p]), [0.5]), tl.DTypeError, "milestones to be a list of integers"),
        (lambda p: lr_scheduler.ExponentialLR(SGD([p]), None), tl.DTypeError, "gamma to be a number"),
        (lambda p: lr_scheduler.LambdaLR(SGD([p]), 0.5), tl.DTypeError, "lr_lambda to be a function"),
        (lambda p: lr_scheduler.SequentialLR(SGD([p]), [1, 2], [1]), tl.DTypeError, "a list of schedules"),
        (lambda p: lr_scheduler.LinearLR(SGD([p]), 0), tl.ArgumentError, "start_factor"),
        (lambda p: lr_scheduler.CosineAnnealingLR(SGD([p]), 0), tl.ArgumentError, "T_max"),
        (lambda p: lr_scheduler.OneCycleLR(SGD([p]), 1), tl.ArgumentError, "total_steps"),
        (lambda p: lr_scheduler.SequentialLR(SGD([p]), [], []), tl.ArgumentError, "one milestone fewer"),
        (lambda p: lr_scheduler.SequentialLR(SGD([p]), [lr_scheduler.LinearLR(SGD([p]))], []), ValueError, "another"),
        (lambda p: clip_grad_norm_(p, -1), tl.ArgumentError, "max_norm"),
        (lambda p: clip_grad_value_(p, math.nan), tl.ArgumentError, "clip_value"),
        (lambda p: tl.Batcher(p), tl.DTypeError, "a list or a tuple"),
        (lambda p: tl.Batcher([p, tl.ones(3)]), tl.ShapeError, r"equal length, got shapes \[2\] and \[3\]"),
        (lambda p: tl.Batcher([p], 0), tl.ArgumentError, "batch_size"),
        (lambda p: tl.Batcher([p], 2**62, world_size=4), tl.ArgumentError, "batch_size"),
        (lambda p: tl.Batcher([p], rank=2, world_size=2), tl.ArgumentError, "rank"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(parameter([1.0, 2.0]))


def cosine(start, end, progress):
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


SCHEDULES = {
    "step": (lambda o: lr_scheduler.StepLR(o, 3, 0.5), lambda t: 2 * 0.5 ** (t // 3)),
    "milestones": (lambda o: lr_scheduler.MultiStepLR(o, [5, 2, 5]), lambda t: 2 * 0.1 ** ((t >= 2) + 2 * (t >= 5))),
    "exponential": (lambda o: lr_scheduler.ExponentialLR(o, 0.9), lambda t: 2 * 0.9**t),
    "linear": (lr_scheduler.LinearLR, lambda t: 2 * np.interp(t, [0, 5], [1 / 3, 1])),
    "cosine": (lambda o: lr_scheduler.CosineAnnealingLR(o, 4, 0.1), lambda t: cosine(2, 0.1, t / 4)),
    "lambda": (lambda o: lr_scheduler.LambdaLR(o, lambda t: 1 / (1 + t)), lambda t: 2 / (1 + t)),
    "one cycle": (
        lambda o: lr_scheduler.OneCycleLR(o, 5, epochs=4, steps_per_epoch=5),
        lambda t: cosine(0.2, 5, t / 5) if t <= 5 else cosine(5, 2e-5, (t - 5) / 14),
    ),
    "three phases": (
        lambda o: lr_scheduler.OneCycleLR(o, 5, 20, anneal_strategy="linear", three_phase=True),
        lambda t: np.interp(t, [0, 5, 10, 19], [0.2, 5, 0.2, 2e-5]),
    ),
    "warm-up": (
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LambdaLR(o, lambda t: t / 4), lr_scheduler.CosineAnnealingLR(o, 16)], [4]
        ),
        lambda t: t / 2 if t < 4 else cosine(2, 0, (t - 4) / 16),
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_follows_its_formula_and_resumes_at_every_epoch(name):
    make, formula = SCHEDULES[name]
    schedule = make(SGD([parameter(1)], lr=2))
    for epoch in range(20):
        assert schedule.last_epoch == epoch
        assert schedule.get_last_lr() == [schedule.optimizer.lr] == [pytest.approx(formula(epoch), 1e-12, 1e-14)]
        resumed = make(SGD([parameter(1)], lr=7))
        resumed.optimizer.load_state_dict(schedule.optimizer.state_dict())
        resumed.load_state_dict(schedule.state_dict())
        schedule = resumed
        schedule.step()


def test_one_cycle_moves_the_momentum_and_ends():
    optimizer = Adam([parameter(1)])
    schedule = lr_scheduler.OneCycleLR(optimizer, 1, 10, anneal_strategy="linear")
    for epoch in range(10):
        assert optimizer.param_groups[0]["betas"] == pytest.approx(
            (np.interp(epoch, [0, 2, 9], [0.95, 0.85, 0.95]), 0.999)
        )
        schedule.step()
    with pytest.raises(tl.ArgumentError, match="at most total_steps = 10"):
        schedule.step()


def test_a_function_that_refers_to_its_schedule_is_collected():
    class Trainer:
        def __init__(self):
            self.schedule = lr_scheduler.LambdaLR(SGD([parameter(1)]), self.factor)

        def factor(self, epoch):
            return 1

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("limit", [0.5, 1000])
def test_clipping_by_norm_matches_numpy(order, limit):
    gradients = [np.arange(6.0).reshape(2, 3).T - 4, np.array(2.0), np.zeros(0)]
    params = [parameter(gradient) for gradient in gradients]
    for param in params:
        param.grad = param.detach().copy()
    norm = np.linalg.norm(np.concatenate([gradient.ravel() for gradient in gradients]), order)
    assert clip_grad_norm_([*params, parameter(1)], limit, order).item() == pytest.approx(norm, 1e-12)
    for param, gradient in zip(params, gradients, strict=True):
        np.testing.assert_allclose(values(param.grad), gradient * min(1, limit / (norm + 1e-6)), 1e-12)


def test_clipping_gradients_of_several_dtypes_and_layouts():
    params = [tl.zeros((2, 2), dtype=dtype, requires_grad=True) for dtype in (tl.float16, tl.complex64, tl.float64)]
    for param in params:
        param.grad = tl.full((2, 2), 3, dtype=param.dtype).T[::-1]
    norm = clip_grad_norm_(params, math.sqrt(12))
    assert (norm.dtype, norm.item()) == (tl.float64, pytest.approx(math.sqrt(108)))
    for param in params:
        np.testing.assert_allclose(np.asarray(param.grad), 1, 1e-6)


def test_a_norm_that_is_nan_reaches_every_gradient():
    params = [parameter([1.0]), parameter([math.nan])]
    for param in params:
        param.grad = param.detach().copy()
    assert math.isnan(clip_grad_norm_(params, 10).item())
    assert math.isnan(params[0].grad.item())


def test_clipping_copes_with_a_norm_that_float16_cannot_hold():
    param = parameter(np.full(100, 60000.0), tl.float16)
    param.grad = param.detach().copy()
    assert clip_grad_norm_(param, 0.01).item() == pytest.approx(6e5)
    np.testing.assert_allclose(values(param.grad), 0.001, 1e-3)


def test_clipping_by_value_and_gradients_that_are_not_finite():
    param = parameter([-3, 0.5, math.inf])
    param.grad = param.detach().copy()
    with pytest.raises(tl.AutogradError, match="finite norm, got inf"):
        clip_grad_norm_(param, 1, error_if_nonfinite=True)
    clip_grad_value_(param, 2)
    assert param.grad.tolist() == [-2, 0.5, 2]
    assert clip_grad_norm_([], 1).item() == 0
