import gc
import weakref

import pytest

import tenslet as tl


class ScaledCube(tl.Function):
    @staticmethod
    def forward(ctx, scale, x):
        ctx.scale = scale
        ctx.save_for_backward(x)
        return scale * x * x * x

    @staticmethod
    def backward(ctx, grad):
        assert ctx.needs_input_grad == (False, True)
        (x,) = ctx.saved_tensors
        return None, grad * 3 * ctx.scale * x * x


def test_backward_and_grad():
    x = tl.tensor([1.0, 2.0], requires_grad=True)
    held = x[::-1]
    (held * held * x).sum().backward()
    assert (x.grad.tolist(), held.grad.tolist()) == ([8, 5], [4, 4])
    x.grad = None
    (slope,) = tl.grad((x**3).sum(), [x], create_graph=True)
    assert tl.grad(slope.sum(), x)[0].tolist() == [6, 12]
    assert x.grad is None


def test_assignment_is_differentiable():
    x = tl.tensor([1.0, 2.0], requires_grad=True)
    y = tl.zeros((2, 2))
    y[0] = x
    y[1] = x * x
    y[:, 0] += x
    y[1, 1] *= x[0]
    y.backward()
    assert x.grad.tolist() == [1 + 2 + 1 + 4, 1 + 4 + 1]


def test_no_grad_as_a_block_and_as_a_decorator():
    x = tl.ones(1, requires_grad=True)

    @tl.no_grad()
    def step():
        x[...] -= 1
        with tl.enable_grad():
            assert (x * 2).requires_grad
        raise KeyError

    with pytest.raises(KeyError):
        step()
    assert tl.is_grad_enabled()
    with pytest.raises(tl.AutogradError, match="no_grad"):
        x -= 1
    assert x.item() == 0


def test_a_function_has_higher_derivatives():
    x = tl.tensor(2.0, requires_grad=True)
    y = ScaledCube.apply(5, x)
    assert y.grad_fn.op == "ScaledCube"
    (slope,) = tl.grad(y, x, create_graph=True)
    assert (y.item(), slope.item(), tl.grad(slope, x)[0].item()) == (40, 60, 60)


def test_a_function_that_misbehaves_is_reported():
    class Broken(tl.Function):
        forward = staticmethod(lambda ctx, x, how: (setattr(ctx, "how", how), x * 1)[1])
        backward = staticmethod(lambda ctx, grad: ctx.how(grad))

    x = tl.ones(2, requires_grad=True)
    with pytest.raises(tl.AutogradError, match="each of 2 arguments"):
        Broken.apply(x, lambda grad: grad).backward()
    with pytest.raises(ZeroDivisionError):
        Broken.apply(x, lambda grad: 1 / 0).backward()
    assert x.grad is None


def test_the_graph_holds_no_handle():
    x = tl.ones(1, requires_grad=True)
    middle = x * 2
    watcher = weakref.ref(middle)
    y = ScaledCube.apply(1, middle)
    del middle
    gc.collect()
    assert watcher() is None
    assert tl.grad(y, x)[0].item() == 24


def test_the_graph_can_be_inspected():
    x = tl.ones((2, 3), requires_grad=True)
    y = x.exp().sum(1)
    (source,) = y.grad_fn.inputs
    assert (y.grad_fn.op, source.shape, source.grad_fn.op, source.grad_fn.inputs[0].id) == ("sum", (2, 3), "exp", x.id)
    assert 'label="exp"' in tl.to_dot(y)


def test_a_function_may_write_to_its_gradient():
    class Doubling(tl.Function):
        forward = staticmethod(lambda ctx, x: x * 1)

        @staticmethod
        def backward(ctx, grad):
            grad *= 2
            return grad

    a, b = tl.ones(1, requires_grad=True), tl.ones(1, requires_grad=True)
    (Doubling.apply(a) + b).backward()
    assert (a.grad.item(), b.grad.item()) == (2, 1)
