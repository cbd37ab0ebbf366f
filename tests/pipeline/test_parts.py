import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from stripscan.pipeline.arena import Arena
from stripscan.pipeline.errors import UserError
from stripscan.pipeline.flow import Job, Queue
from stripscan.pipeline.metrics import Histogram
from stripscan.pipeline.scratch import scratch_folder
from stripscan.pipeline.settings import RuntimeSettings
from stripscan.pipeline.wire import Codec, pack, unpack
from tests.pipeline.toy import GRAPH, Block

quick = settings(max_examples=60, derandomize=True, deadline=None)


@quick
@given(
    st.sampled_from(["u1", "<u2", "f4", "?"]), arrays.array_shapes(max_dims=2, min_side=0, max_side=300), st.booleans()
)
def test_arrays_survive_the_wire(dtype, shape, shared):
    values = np.random.default_rng(0).integers(0, 200, shape).astype(dtype).T
    slot = bytearray(100_000) if shared else None
    frames = Codec([Block]).encode(Block(1, values), slot)
    for copy in Codec([Block]).decode(frames, slot).values, unpack(pack(Block(1, values)), Block).values:
        np.testing.assert_array_equal(copy, values, strict=True)


def test_shared_pixels_are_passed_on_without_a_copy_and_cannot_be_changed():
    slot, codec = bytearray(100_000), Codec([Block])
    frames = Codec([Block]).encode(Block(1, np.ones(90_000, np.uint8)), slot)
    block = codec.decode(frames, slot)
    assert not block.values.flags.writeable
    assert codec.encode(block) == frames
    assert sum(map(len, frames)) < 100


def test_objects_are_never_pickled():
    with pytest.raises(NotImplementedError):
        pack(Block(1, np.array([object()])))


@quick
@given(st.randoms(use_true_random=False), st.booleans())
def test_a_queue_finishes_each_job_once_whatever_dies(random, ordered):
    queue, workers, finished = Queue(ordered=ordered, depth=3), [b"a"] if ordered else [b"a", b"b"], []
    arriving = list(range(20))
    random.shuffle(arriving)
    for worker in workers:
        queue.join(worker)
    for step in range(200):
        if arriving:
            queue.put(Job(arriving.pop(), [], (0, 0), 0))
        list(queue.assign())
        assert all(len(jobs) <= (1 if any(job.crashes for job in jobs) else 3) for jobs in queue.held.values())
        worker = random.choice(workers) if step < 60 else workers[step % len(workers)]
        if step < 60 and random.random() < 0.2:
            queue.lose(worker)
            queue.join(worker)
        elif queue.held[worker]:
            finished.append(queue.finish(worker).number)
    assert (finished if ordered else sorted(finished)) == list(range(20))


def test_quantiles_match_numpy():
    durations_ns, histogram = np.random.default_rng(1).lognormal(14, 1.5, 5000).astype(int), Histogram()
    for duration_ns in durations_ns:
        histogram.add(duration_ns)
    for share in 0.5, 0.99:
        assert 0.99 <= histogram.quantile_ms(share) * 1e6 / np.quantile(durations_ns, share) <= 1.1


@pytest.mark.parametrize(
    ("order", "complaint"),
    [((0, 1, 3), "accumulate takes Sum"), ((0, 2, 1, 3), "dawdle takes Block"), ((0, 2, 2, 3), "must differ")],
)
def test_a_graph_whose_stages_do_not_fit_is_refused(order, complaint):
    with pytest.raises(ValueError, match=complaint):
        replace(GRAPH, nodes=tuple(GRAPH.nodes[index] for index in order))


def test_placement():
    groups = GRAPH.place(RuntimeSettings(workers=5))
    assert [(group.name, group.replicas) for group in groups] == [("count", 1), ("dawdle+add", 5), ("accumulate", 1)]
    with pytest.raises(UserError, match="in this order: count, dawdle"):
        GRAPH.place(RuntimeSettings(placement=(("count",), ("add", "dawdle", "accumulate"))))
    with pytest.raises(UserError, match="'ad', which is no stage"):
        GRAPH.place(RuntimeSettings(delay_ms={"ad": 1}))


def test_the_folder_of_a_killed_run_is_swept_and_that_of_a_live_one_is_not():
    script = "from stripscan.pipeline.scratch import *\nwith scratch_folder() as f: print(f, flush=True); os._exit(0)"
    dead = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    with scratch_folder() as alive:
        for folder in dead, alive:
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert alive.exists()
            assert not os.access(dead, os.F_OK)
    assert not alive.exists()


def test_slots_are_apart_and_a_burst_gives_its_memory_back():
    with closing(Arena()) as arena:
        for _ in range(2):
            slots = [arena.take(1 << 20) for _ in range(60)]
            for number, slot in enumerate(slots):
                np.frombuffer(arena.view(slot), np.uint8)[:] = number
            assert (
                [arena.view(slot)[0] for slot in slots] == [arena.view(slot)[-1] for slot in slots] == list(range(60))
            )
            for slot in slots:
                arena.give_back(slot)
            arena.trim()
            assert os.fstat(arena.fd).st_blocks * 512 == 60 * slots[0][1]
            held, *passing = (arena.take(1 << 20) for _ in range(5))
            arena.view(held)[0] = 7
            for slot in passing:
                arena.give_back(slot)
            arena.trim()
            assert (os.fstat(arena.fd).st_blocks * 512, arena.view(held)[0]) == (5 * held[1], 7)
            arena.give_back(held)
