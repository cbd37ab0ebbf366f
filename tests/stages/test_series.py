import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stripscan.stages import series
from tests.reference import screen as reference

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
SIZES = st.integers(1, 70)


@QUICK
@given(arrays(np.float32, SIZES, elements=st.floats(width=32, allow_nan=False)), arrays(np.int32, SIZES))
def test_every_rank_matches_sorting(floats, integers):
    assert [series.ranked(floats, rank) for rank in range(len(floats))] == sorted(floats.tolist())
    assert [series.ranked_integer(integers, rank) for rank in range(len(integers))] == sorted(integers.tolist())
    assert series.median(floats) == sorted(floats.tolist())[len(floats) // 2]


def test_column_medians_match_sorting_at_every_height():
    random = np.random.default_rng(0)
    for height in range(1, 210):
        values = random.integers(-40, 40, (height, 38)).astype(np.float32)[:, ::2]
        assert np.array_equal(series.column_medians(values), np.sort(values, axis=0)[height // 2])


@pytest.mark.parametrize("reach", [1, 3, 6])
def test_running_median_matches_scipy(reach):
    values = np.random.default_rng(reach).integers(0, 6, 40).astype(np.float32)
    assert np.array_equal(series.running_median(values, reach), reference.running_median(values, reach))


@QUICK
@given(arrays(bool, st.integers(0, 30)))
def test_runs_are_where_the_flags_change(flags):
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    assert [end for run in series.runs(flags) for end in run] == changes
