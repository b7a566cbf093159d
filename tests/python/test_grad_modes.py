"""`no_grad` and `enable_grad` as decorators of functions that pause."""

import asyncio
import inspect

import pytest

import tenslet as tl

recording = tl.is_grad_enabled


def test_a_generator_runs_in_its_mode_and_its_caller_does_not():
    x = tl.ones(1, requires_grad=True)
    seen = []

    @tl.no_grad()
    def steps():
        try:
            seen.append((yield (x * 2).requires_grad))
            yield recording()
        except KeyError:
            with tl.enable_grad():
                yield recording()
                yield recording()
        finally:
            seen.append(recording())
        return "done"

    assert inspect.isgeneratorfunction(steps)
    assert steps.__name__ == "steps"
    assert [(inside, recording()) for inside in steps()] == [(False, True)] * 2
    running = steps()
    next(running)
    assert running.send("sent") is False
    assert (running.throw(KeyError()), next(running)) == (True, True)
    with pytest.raises(StopIteration, match="done"):
        next(running)
    running = steps()
    next(running)
    running.close()
    assert seen == [None, False, "sent", False, False]
    assert recording()


def test_enable_grad_on_a_generator():
    @tl.enable_grad()
    def steps():
        yield recording()

    with tl.no_grad():
        assert [(inside, recording()) for inside in steps()] == [(True, False)]


def test_a_coroutine_leaves_other_tasks_their_mode():
    async def probe():
        modes = [recording()]
        await asyncio.sleep(0)
        return [*modes, recording()]

    quiet = tl.no_grad()(probe)

    async def both():
        return await asyncio.gather(quiet(), probe(), quiet())

    assert inspect.iscoroutinefunction(quiet)
    assert asyncio.run(both()) == [[False, False], [True, True], [False, False]]


def test_an_async_generator():
    seen = []

    @tl.no_grad()
    async def steps():
        try:
            seen.append((yield recording()))
            await asyncio.sleep(0)
            yield recording()
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            seen.append(recording())

    async def main():
        assert [(inside, recording()) async for inside in steps()] == [(False, True)] * 2
        unfinished = steps()
        await anext(unfinished)
        assert await unfinished.asend("sent") is False
        assert await unfinished.athrow(KeyError()) == "caught"
        return unfinished

    assert inspect.isasyncgenfunction(steps)
    asyncio.run(main())
    assert seen == [None, False, "sent", False]
