"""Algorithm 1 against the plain oracle, and its optimum against a general convex solver."""

import cvxpy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stripscan.stages.detect.dlrsd.solver import affinities, decompose, solve_on_graph
from stripscan.stages.features.superpixels import superpixels, touching
from tests.reference import dlrsd as reference

DEFAULT, PAPER = (0.2, 0.1, 0.3), (0.35, 1.2, 0.1)


def problem(side, seed=0):
    """D with one row a superpixel, the graph's weights, and the oracle's Laplacian."""
    random = np.random.default_rng(seed)
    labels, centres = superpixels(random.normal(size=(100, 100)).astype(np.float32), side, 2, 3)
    count = side**2
    smooth = np.sin(centres[:, :2] / 30) @ random.normal(size=(2, 25))
    spikes = (random.random((count, 1)) < 0.1) * random.normal(size=(count, 25))
    d = (0.5 * smooth + spikes + 0.05 * random.normal(size=(count, 25))).astype(np.float32)
    weights = affinities(d, centres, touching(labels, side), side, 40, 4)
    return (
        d,
        weights,
        reference.laplacian(reference.affinity(d.T, centres[:, :2], reference.adjacency(labels, side), 40, 4)),
    )


def solve(d, weights, model, schedule, iterations):
    history = np.full((iterations, *d.shape), np.nan, np.float32)
    s = decompose(d, weights, round(len(d) ** 0.5), model, schedule, iterations, history)
    assert_array_equal(history[-1], s)
    return history


@pytest.mark.parametrize("side", [8, 14, 20])
def test_the_graph_and_its_linear_solver(side):
    _, weights, m = problem(side)
    diagonal, b = np.random.default_rng(1).uniform(0.1, 1, (2, side**2)).astype(np.float32)
    expected = np.linalg.solve(np.diag(diagonal) + 3 * m, b)
    assert_allclose(solve_on_graph(diagonal, weights, side, 3, b), expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("side", "model", "rho", "iterations"), [(14, DEFAULT, 1.5, 8), (10, PAPER, 1.1, 100)])
def test_iterates_follow_the_oracle(side, model, rho, iterations, seed):
    d, weights, m = problem(side, seed)
    expected = reference.decompose(d.T, m, *model, 0.1, rho, iterations).T
    actual = solve(d, weights, model, (0.1, rho, 0), iterations)[-1]
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("mu", [0.1, 1, 10])
def test_the_error_of_a_cold_jacobi_start_is_a_small_share_of_the_threshold(mu):
    d, weights, m = problem(14)
    error = solve(d, weights, DEFAULT, (mu, 1.5, 0), 1)[0].T - reference.decompose(d.T, m, *DEFAULT, mu, 1.5, 1)
    assert np.linalg.norm(error, 2) < 0.1 / (2 * mu)


@pytest.mark.parametrize("model", [DEFAULT, PAPER])
def test_the_optimum_is_that_of_an_independent_solver(model):
    d, weights, m = problem(6)
    d *= 3
    alpha, beta, gamma = model
    values, vectors = np.linalg.eigh(m)
    s = cvxpy.Variable(d.T.shape)
    cost = cvxpy.normNuc(d.T - s) + alpha * cvxpy.normNuc(s) + gamma * cvxpy.sum(cvxpy.abs(d.T - s))
    cost += beta * cvxpy.sum_squares(s @ (vectors * np.sqrt(np.maximum(values, 0))))
    optimum = cvxpy.Problem(cvxpy.Minimize(cost)).solve(solver="SCS", eps=1e-6)
    assert reference.objective(d.T, d.T, m, *model) > 1.02 * optimum, "S = D must not already be the answer"

    actual = solve(d, weights, model, (0.1, 1.1, 0), 100)[-1].T
    assert reference.objective(d.T, actual, m, *model) == pytest.approx(optimum, rel=1e-3)
    assert np.linalg.norm(actual - s.value) < 0.02 * np.linalg.norm(s.value)


def test_it_stops_when_the_residuals_are_small():
    d, weights, _ = problem(10)
    full, stopped = (solve(d, weights, PAPER, (0.1, 1.1, epsilon), 100) for epsilon in (0, 1e-2))
    steps = int((stopped != stopped[-1]).any(axis=(1, 2)).sum()) + 1
    assert 10 < steps < 90
    assert_array_equal(stopped[:steps], full[:steps])
    assert np.linalg.norm(stopped[-1] - full[-1]) < 0.05 * np.linalg.norm(full[-1])


def test_it_stays_finite_up_to_the_largest_penalty():
    d, weights, _ = problem(10)
    assert np.isfinite(solve(d, weights, PAPER, (0.1, 2, 0), 100)).all()
    assert np.isfinite(solve(0 * d, weights, (0, 0, 0), (0.1, 2, 0), 10)).all()
    assert not solve(0 * d, weights, PAPER, (0.1, 2, 0), 100).any()
