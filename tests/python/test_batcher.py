"""The batcher: its order, its epochs, and its place in a checkpoint."""

from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenslet as tl


def batches(batcher):
    return [batch[0].tolist() for batch in batcher]


@given(st.integers(0, 30), st.integers(1, 5), st.integers(1, 4), st.booleans(), st.booleans())
def test_ranks_share_out_the_batches_of_one_rank(count, size, world, shuffle, drop_last):
    options = {"shuffle": shuffle, "drop_last": drop_last, "seed": 3}
    alone = tl.Batcher([np.arange(count)], size * world, **options)
    ranks = [tl.Batcher([np.arange(count)], size, rank=rank, world_size=world, **options) for rank in range(world)]
    for _ in range(2):
        whole = batches(alone)
        assert len(whole) == len(alone) == len(ranks[-1])
        seen = [sample for batch in whole for sample in batch]
        assert len(seen) == len(set(seen)) == count - drop_last * (count % (size * world))
        assert shuffle or seen == list(range(len(seen)))
        for batch, *shares in zip(whole, *map(batches, ranks), strict=True):
            assert [sample for share in shares for sample in share] == batch
            assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_each_epoch_and_seed_has_its_own_order_and_rows_stay_together():
    samples = tl.arange(40)
    batcher = tl.Batcher((samples, tl.stack([samples, -samples]).T), 40)
    ((first, pairs),) = batcher
    assert pairs.tolist() == [[sample, -sample] for sample in first.tolist()]
    orders = [first.tolist(), *batches(batcher), *batches(tl.Batcher([samples], 40, seed=1)), samples.tolist()]
    assert len(set(map(tuple, orders))) == 4


def test_a_batcher_resumes_in_mid_epoch():
    batcher = tl.Batcher([np.arange(10)], 3, seed=5)
    batches(batcher)
    loop = iter(batcher)
    next(loop)
    resumed = tl.Batcher([np.arange(10)], 3, seed=6)
    resumed.load_state_dict(batcher.state_dict())
    assert (resumed.epoch, resumed.position) == (1, 3)
    assert [batches(resumed), batches(resumed)] == [batches(loop), batches(batcher)]
    with pytest.raises(tl.ArgumentError, match=r"misshapen key 'order': expected int64 of shape \[9\]"):
        tl.Batcher([np.arange(9)]).load_state_dict(batcher.state_dict())


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_new_loop_ends_an_epoch_that_the_last_one_left_open(drop_last):
    plain, sliced, first, second = (tl.Batcher([np.arange(7)], 3, drop_last=drop_last) for _ in range(4))
    for _ in range(4):
        expected = batches(plain)
        assert batches(islice(sliced, len(sliced))) == expected
        assert [(a.tolist(), b.tolist()) for (a,), (b,) in zip(first, second, strict=False)] == [
            (x, x) for x in expected
        ]


def test_a_loop_that_resumes_after_the_last_batch_is_empty_once():
    saved, first, second = (tl.Batcher([np.arange(4)], 2) for _ in range(3))
    batches(islice(saved, 2))
    for resumed in (first, second):
        resumed.load_state_dict(saved.state_dict())
    assert [len(list(zip(first, second, strict=False))) for _ in range(3)] == [0, 2, 2]
    empty = tl.Batcher([np.arange(0)])
    assert (batches(empty), empty.epoch) == ([], 1)


def numbers(size=4, **options):
    return tl.Batcher([np.arange(20)], size, **options)


def samples(batcher):
    return list(chain(*batches(batcher)))


def test_with_no_seed_the_default_generator_decides():
    def orders(start, **options):
        tl.manual_seed(start)
        return [samples(numbers(**options)) for _ in range(2)]

    assert orders(1) == orders(1)
    assert len({tuple(order) for order in orders(1) + orders(2)}) == 4
    assert orders(1, seed=0) == orders(2, seed=0) == [samples(numbers(seed=0))] * 2
    assert orders(1, shuffle=False) == [list(range(20))] * 2
    assert tl.default_generator().draws == 0


def test_ranks_agree_with_no_seed():
    seen = []
    for rank in range(3):
        tl.manual_seed(rank)
        seen += samples(numbers(rank=rank, world_size=3))
    assert sorted(seen) == list(range(20))


def test_a_run_from_a_checkpoint_before_the_first_batch_draws_the_same(tmp_path):
    parts = {"batcher": numbers()}
    tl.save_checkpoint(tmp_path / "run.safetensors", parts)
    expected = samples(parts["batcher"]), tl.rand(2).tolist()
    tl.load_checkpoint(tmp_path / "run.safetensors", parts)
    assert (samples(parts["batcher"]), tl.rand(2).tolist()) == expected


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_look_at_the_first_batch_leaves_no_trace(shuffle):
    plain, seen = numbers(seed=1, shuffle=shuffle), numbers(seed=1, shuffle=shuffle)
    for epoch in (1, 2):
        next(iter(seen))
        assert (samples(seen), seen.epoch) == (samples(plain), epoch)


def test_repeated_looks_see_other_samples():
    batcher = numbers(seed=1)
    assert {sample for _ in range(60) for sample in next(iter(batcher))[0].tolist()} == set(range(20))
    assert (sorted(samples(batcher)), batcher.epoch) == (list(range(20)), 1)


def test_a_loop_that_is_left_early_is_followed_by_the_next_epoch():
    plain, stopped = numbers(seed=1), numbers(seed=1)
    for _ in range(3):
        assert batches(islice(stopped, 2)) == batches(plain)[:2]
    assert (samples(stopped), stopped.epoch) == (samples(plain), 4)


def test_a_resumed_epoch_goes_on_after_a_look():
    saved, resumed = numbers(seed=1), numbers(seed=2)
    loop = iter(saved)
    batches(islice(loop, 2))
    resumed.load_state_dict(saved.state_dict())
    next(iter(resumed))
    assert [samples(resumed), samples(resumed)] == [samples(loop), samples(saved)]


def test_a_running_loop_follows_a_load():
    batcher = numbers(seed=1)
    loop = iter(batcher)
    next(loop)
    state = batcher.state_dict()
    expected = batches(islice(loop, 2))
    batcher.load_state_dict(state)
    assert batches(islice(loop, 2)) == expected


def test_loops_over_one_batcher_keep_their_own_places():
    batcher, outer = numbers(seed=1), []
    for (batch,) in batcher:
        outer += batch.tolist()
        assert sorted(samples(batcher)) == list(range(20))
    assert (outer, batcher.epoch) == (samples(numbers(seed=1)), 1)
    left, right = map(samples, zip(*zip(batcher, batcher, strict=True), strict=True))
    assert left != right
    assert sorted(left) == sorted(right) == list(range(20))
