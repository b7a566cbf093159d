"""A run goes on as if it had not stopped, in whatever order it is put together, or else it stays as it was."""

import itertools
import math
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from file_samples import assert_same

import tenslet as tl
from tenslet import nn
from tenslet.optim import SGD, Adam, lr_scheduler


def weight():
    return nn.Parameter(tl.ones(2))


SCHEDULES = {
    "step": lambda o: lr_scheduler.StepLR(o, 2, 0.5),
    "milestones": lambda o: lr_scheduler.MultiStepLR(o, [-1, 0, 2, 2, 7]),
    "exponential": lambda o: lr_scheduler.ExponentialLR(o, 0.9),
    "linear": lambda o: lr_scheduler.LinearLR(o, 0.05, total_iters=8),
    "constant": lambda o: lr_scheduler.LinearLR(o, 0.5, total_iters=0),
    "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 3, 0.01),
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, [3, 5], 12),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda epoch: epoch / 4),
    "sequence": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, 0.1), lr_scheduler.ExponentialLR(o, 0.5)], [2]
    ),
}


def optimizer_of(kind):
    return kind([{"params": weight()}, {"params": weight(), "lr": 0.5}], lr=2)


def settings_of(optimizer):
    return [
        (g["lr"], g["initial_lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in optimizer.param_groups
    ]


def stepped(optimizer, schedules, count):
    """The settings at each of the next epochs."""
    seen = []
    for _ in range(count):
        seen.append(settings_of(optimizer))
        for schedule in schedules:
            schedule.step()
    return seen


def unbroken(kind, names, epoch):
    """The states at an epoch, and what follows."""
    optimizer = optimizer_of(kind)
    schedules = [SCHEDULES[name](optimizer) for name in names]
    stepped(optimizer, schedules, epoch)
    return optimizer.state_dict(), [each.state_dict() for each in schedules], stepped(optimizer, schedules, 5)


@pytest.mark.parametrize("kind", [SGD, Adam])
@pytest.mark.parametrize("names", [*([name] for name in SCHEDULES), ["linear", "milestones"]], ids=" and ".join)
def test_schedules_and_their_optimizer_are_made_and_loaded_in_any_order(kind, names):
    # A schedule's number comes twice: to make it, and then to load it.
    orders = set(itertools.permutations([-1, *range(len(names)), *range(len(names))]))
    for epoch, order in itertools.product([0, 1, 3, 6], orders):
        optimizer_state, states, expected = unbroken(kind, names, epoch)
        optimizer, schedules = optimizer_of(kind), {}
        for number in order:
            if number < 0:
                optimizer.load_state_dict(optimizer_state)
            elif number in schedules:
                schedules[number].load_state_dict(states[number])
            else:
                schedules[number] = SCHEDULES[names[number]](optimizer)
        assert stepped(optimizer, [schedules[number] for number in sorted(schedules)], 5) == expected, (epoch, order)


@pytest.mark.parametrize("names", [*([name] for name in SCHEDULES), ["linear", "step"]], ids=" and ".join)
def test_schedules_resume_without_the_optimizers_state(names):
    for epoch, steps_before in itertools.product([0, 1, 3, 6], [0, 4]):
        _, states, expected = unbroken(SGD, names, epoch)
        optimizer = optimizer_of(SGD)
        schedules = [SCHEDULES[name](optimizer) for name in names]
        stepped(optimizer, schedules, steps_before)
        for schedule, state in zip(schedules, states, strict=True):
            schedule.load_state_dict(state)
        np.testing.assert_allclose(stepped(optimizer, schedules, 5), expected, 1e-12)


def test_a_rate_that_is_set_after_the_load_is_kept():
    optimizer_state, (state,), expected = unbroken(SGD, ["linear"], 3)
    optimizer = optimizer_of(SGD)
    optimizer.load_state_dict(optimizer_state)
    optimizer.param_groups[0]["lr"] = 7
    schedule = SCHEDULES["linear"](optimizer)
    optimizer.param_groups[1]["weight_decay"] = 0.1
    schedule.load_state_dict(state)
    assert schedule.get_last_lr() == [7, expected[0][1][0]]


def test_a_new_schedule_starts_from_the_loaded_rate():
    optimizer = optimizer_of(SGD)
    optimizer.load_state_dict(unbroken(SGD, ["step"], 2)[0])
    assert lr_scheduler.LinearLR(optimizer, 0.25).get_last_lr() == [0.25, 0.0625]


OWN_KEYS = {
    "name": "h\xe9ad \ud800\0",
    "lr_scale": 0.1,
    "count": 2**70,
    "limit": -math.inf,
    "frozen": True,
    "nothing": None,
    "betas": (0.5, 1),
    "a.b": [1, {"x": {2}, 3: b"\xff"}, ["tensor", 1]],
    4: np.float32(0.1),
}


def test_own_keys_of_a_group_are_restored(tmp_path):
    optimizer = SGD([{"params": weight()}, {"params": weight(), **OWN_KEYS, "mask": np.array([True, False])}])
    optimizer.param_groups[0]["mean"] = tl.ones(2, tl.bfloat16)
    optimizer.param_groups[0]["rule"] = math.sin
    tl.save_checkpoint(tmp_path / "run.safetensors", {"optimizer": optimizer})

    for load in (
        lambda fresh: tl.load_checkpoint(tmp_path / "run.safetensors", {"optimizer": fresh}),
        lambda fresh: fresh.load_state_dict(optimizer.state_dict()),
    ):
        resumed = SGD([{"params": weight(), "rule": math.cos, "new": 1}, {"params": weight(), "name": "other"}])
        first, second = resumed.param_groups
        load(resumed)
        assert repr({key: second[key] for key in OWN_KEYS}) == repr(OWN_KEYS)
        assert repr(second["mask"]) == "array([ True, False])"
        assert_same(first["mean"], tl.ones(2, tl.bfloat16))
        assert not first["mean"].shares_storage(optimizer.param_groups[0]["mean"])
        assert (first["rule"], first["new"]) == (math.cos, 1)
        del first["mean"], first["new"]
        assert not [key for key in resumed.state_dict() if key.startswith("param_groups.0.own")]


def test_own_keys_that_cannot_be_kept_are_refused():
    endless = []
    endless.append(endless)
    for value in (object(), [object()], endless, np.array(["text"])):
        with pytest.raises(tl.DTypeError, match="SGD: cannot save the key 'odd' of group 0"):
            SGD([{"params": weight(), "odd": value}]).state_dict()
    optimizer = SGD([{"params": weight(), "name": "kept"}], lr=1)
    for text in (b"{", b"\xff", b"3", b'["dict", 1]', b'["dict", ["tuple", "a", ["tensor", 1]]]', b"[" * 100_000):
        state = SGD([weight()], lr=2).state_dict() | {"param_groups.0.own.0": np.frombuffer(text, "uint8")}
        for method in (optimizer.check_state_dict, optimizer.load_state_dict):
            with pytest.raises(tl.ArgumentError, match=r"bad value in 'param_groups\.0\.own\.0'"):
                method(state)
    assert (optimizer.lr, optimizer.param_groups[0]["name"]) == (1, "kept")


class Counter:
    """A part whose state shares its memory, and which raises each of `errors` once it has been written."""

    def __init__(self, count):
        self.count, self.errors = tl.asarray([count]), []

    def state_dict(self):
        return {"count": self.count}

    def check_state_dict(self, state):
        pass

    def load_state_dict(self, state):
        error = self.errors.pop(0) if self.errors else None
        self.count[...] = -1 if error else state["count"]
        if error:
            raise error


class Counting(nn.Linear):
    loads = 0

    def load_state_dict(self, state_dict, strict=True):
        self.loads += 1
        return super().load_state_dict(state_dict, strict)


def parts_of(seed):
    tl.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    model[2].weight = model[1].weight
    model.register_buffer("strided", tl.randn(4, 6)[::-2, ::3])
    optimizer = Adam([{"params": model.parameters(), "name": f"run {seed}"}])
    schedule = lr_scheduler.OneCycleLR(optimizer, seed, 10)
    batcher = tl.Batcher([tl.randn(8, 2, 3, 3)], 2)
    for (x,) in itertools.islice(batcher, seed):
        model(x).sum().backward()
        optimizer.step()
        schedule.step()
    parts = {"model": model, "schedule": schedule, "counter": Counter(seed), "optimizer": optimizer}
    return parts | {"batcher": batcher, "generator": tl.Generator(seed), "subclass": Counting(2, 2)}


def contents(parts, folder):
    tl.save_checkpoint(folder / "now.safetensors", parts)
    return (folder / "now.safetensors").read_bytes()


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, RuntimeError])
def test_a_part_that_raises_leaves_all_as_they_were(tmp_path, error):
    tl.save_checkpoint(tmp_path / "run.safetensors", parts_of(1) | {"failing": Counter(1)})
    failing, items = Counter(2), list(parts_of(2).items())
    for position in range(len(items) + 1):
        parts = dict([*items[:position], ("failing", failing), *items[position:]])
        before = contents(parts, tmp_path)
        failing.errors = [error()]
        with pytest.raises(error):
            tl.load_checkpoint(tmp_path / "run.safetensors", parts)
        assert contents(parts, tmp_path) == before
    loads = parts["subclass"].loads
    tl.load_checkpoint(tmp_path / "run.safetensors", parts)
    assert parts["subclass"].loads == loads + 1
    contents(parts, tmp_path)
    assert_same(tl.load(tmp_path / "now.safetensors"), tl.load(tmp_path / "run.safetensors"))


def test_a_part_that_cannot_go_back_is_named(tmp_path):
    tl.save_checkpoint(tmp_path / "run.safetensors", {"first": Counter(1), "second": Counter(1)})
    first, second = Counter(2), Counter(2)
    first.errors, second.errors = [None, KeyboardInterrupt()], [KeyboardInterrupt()] * 3
    with pytest.raises(KeyboardInterrupt):
        tl.load_checkpoint(tmp_path / "run.safetensors", {"first": first, "second": second})
    assert first.count.item() == 2
    first.errors, second.errors = [None, OSError(), OSError()], [OSError()]
    with pytest.raises(tl.ArgumentError, match=r"'second' failed to load.*'first' would not take its old state back"):
        tl.load_checkpoint(tmp_path / "run.safetensors", {"first": first, "second": second})


def test_ctrl_c_at_any_moment_loads_all_parts_or_none(tmp_path):
    saved = contents(parts_of(1), tmp_path)
    (tmp_path / "run.safetensors").write_bytes(saved)
    parts = parts_of(2)
    before = contents(parts, tmp_path)

    def interrupt(frame, event, argument):
        if next(events) == moment:
            signal.raise_signal(signal.SIGINT)
        return interrupt

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for moment in itertools.count():  # noqa: B007 (`interrupt` reads it)
            events = itertools.count()
            sys.settrace(interrupt)
            try:
                tl.load_checkpoint(tmp_path / "run.safetensors", parts)
                break
            except KeyboardInterrupt:
                assert contents(parts, tmp_path) == before
            finally:
                sys.settrace(None)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert moment > 20
    assert contents(parts, tmp_path) == saved


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_load_takes_about_the_files_size_and_changes_nothing_without_it(tmp_path):
    code = """
        import resource
        from pathlib import Path
        import tenslet as tl

        def status(key):
            return int(Path("/proc/self/status").read_text().split(key + ":")[1].split()[0]) * 1024

        def run(value):
            net = tl.nn.Sequential(*(tl.nn.Conv2d(200, 200, 5, bias=False) for _ in range(8)))
            for parameter in net.parameters():
                parameter.detach()[...] = value
                parameter.grad = tl.ones_like(parameter)
            return {"model": net, "optimizer": tl.optim.Adam(net.parameters(), lr=value)}

        tl.set_cache_limit(0)
        saved, parts = run(1), run(5)
        saved["optimizer"].step()
        tl.save_checkpoint("run.safetensors", saved)
        size = Path("run.safetensors").stat().st_size
        Path("/proc/self/clear_refs").write_text("5")
        resident, mapped = status("VmRSS"), status("VmSize")
        for share in range(1, 100):
            resource.setrlimit(resource.RLIMIT_AS, (mapped + share * size // 25, -1))
            try:
                tl.load_checkpoint("run.safetensors", parts)
                break
            except MemoryError:
                assert {p.detach()[-1, -1, -1, -1].item() for p in parts["model"].parameters()} == {5}
                assert parts["optimizer"].lr == 5
        assert parts["optimizer"].lr == 1
        print(share, (status("VmHWM") - resident) / size)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    share, peak = map(float, done.stdout.split())
    assert share > 20
    assert peak < 1.25


def test_a_parts_plain_numbers_keep_their_precision(tmp_path):
    class Best(Counter):
        def state_dict(self):
            return {"loss": 0.1}

        def load_state_dict(self, state):
            self.loss = state["loss"].item()

    tl.save_checkpoint(tmp_path / "run.safetensors", {"best": Best(0)})
    tl.load_checkpoint(tmp_path / "run.safetensors", {"best": (best := Best(0))})
    assert best.loss == 0.1
