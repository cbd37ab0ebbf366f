"""Algorithm 1: minimise ‖L‖* + α‖S‖* + β tr(S M Sᵀ) + γ‖L‖₁ subject to D = L + S (Eq. 6).

Matrices are the transposes of the paper's: one row for each superpixel, its 25 features padded to WIDTH lanes.
"""

import numpy as np
from numba import float32, int64
from numba.core.types import UniTuple

from stripscan.stages.features.filters import FEATURES
from stripscan.stages.features.simd import full, if_less, load, store, total
from stripscan.stages.features.superpixels import LINKS
from stripscan.stages.jit import array, kernel

WIDTH = 32
_SQUARE = 26  # rows of a 25 × 25 matrix, which _product takes in twos
_MATRIX = array("float32", 2)
_HISTORY = array("float32", 3, writable=True)
_MU_MAX = 1e10
_MAX_EXPONENT = 24.0  # weights nearer to zero would fill the factors with slow subnormal numbers
_SWEEPS = 8
_COUPLING = 0.05  # Jacobi leaves smaller correlations alone, at an error of under a tenth of the threshold


@kernel()
def _zeros(rows: int) -> np.ndarray:
    """(rows, WIDTH), starting on a cache line."""
    memory = np.zeros(rows * WIDTH + 16, np.float32)
    first = -(memory.ctypes.data // 4) % 16
    return memory[int(first) : int(first) + rows * WIDTH].reshape(rows, WIDTH)


@kernel()
def _unpad(padded: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        store(out, (k, 0), load(padded, (k, 0), FEATURES))


@kernel()
def _gram(a: np.ndarray, out: np.ndarray) -> None:
    """out = aᵀ a. The lower triangle is summed in 8 × 8 blocks, which stay in registers, and then mirrored."""
    for i in range(0, FEATURES - 1, 8):
        for j in range(0, i + 1, 8):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(0, 8)
            for k in range(len(a)):
                b = load(a, (k, j), 8)
                s0, s1, s2, s3 = s0 + b * a[k, i], s1 + b * a[k, i + 1], s2 + b * a[k, i + 2], s3 + b * a[k, i + 3]
                s4, s5, s6, s7 = s4 + b * a[k, i + 4], s5 + b * a[k, i + 5], s6 + b * a[k, i + 6], s7 + b * a[k, i + 7]
            for n, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(out, (i + n, j), sums)
    last = full(0, WIDTH)
    for k in range(len(a)):
        last += load(a, (k, 0), WIDTH) * a[k, FEATURES - 1]
    store(out, (FEATURES - 1, 0), last)
    for i in range(8, FEATURES):
        for j in range(i // 8 * 8):
            out[j, i] = out[i, j]


@kernel()
def _product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a b, for an even number of rows."""
    for k in range(0, len(a), 2):
        first = second = full(0, WIDTH)
        for i in range(FEATURES):
            row = load(b, (i, 0), WIDTH)
            first += row * a[k, i]
            second += row * a[k + 1, i]
        store(out, (k, 0), first)
        store(out, (k + 1, 0), second)


@kernel()
def _diagonalise(a: np.ndarray, basis: np.ndarray, floor: np.float32) -> None:
    """Jacobi rotations of symmetric ``a``, and of the rows of ``basis`` with it. Eigenvalues under floor stay rough."""
    one = np.float32(1)
    for _ in range(_SWEEPS):
        settled = True
        for p in range(FEATURES):
            for q in range(p + 1, FEATURES):
                pp, qq, pq = a[p, p], a[q, q], a[p, q]
                if pq * pq <= np.float32(_COUPLING**2) * max(pp, floor) * max(qq, floor):
                    continue
                settled = False
                half = (qq - pp) * np.float32(0.5)
                tan = pq / (half + np.copysign(np.sqrt(half * half + pq * pq), half))
                cos = one / np.sqrt(one + tan * tan)
                sin = tan * cos
                u, v = load(a, (p, 0), WIDTH), load(a, (q, 0), WIDTH)
                store(a, (p, 0), u * cos - v * sin)
                store(a, (q, 0), u * sin + v * cos)
                u, v = load(basis, (p, 0), WIDTH), load(basis, (q, 0), WIDTH)
                store(basis, (p, 0), u * cos - v * sin)
                store(basis, (q, 0), u * sin + v * cos)
                a[p, p], a[q, q], a[p, q], a[q, p] = pp - tan * pq, qq + tan * pq, 0, 0
                for i in range(FEATURES):
                    a[i, p], a[i, q] = a[p, i], a[q, i]
        if settled:
            break


@kernel()
def _shrink_singular_values(x: np.ndarray, threshold: float, basis: np.ndarray, out: np.ndarray) -> None:
    """Eq. 17 and 20 without an SVD: out = x V max(1 − threshold / σ, 0) Vᵀ, where xᵀx = V σ² Vᵀ.

    ``basis`` holds Vᵀ from the last iteration, which leaves few rotations to do.
    """
    a, b = _zeros(_SQUARE), _zeros(_SQUARE)
    _gram(x, a)
    _product(basis, a, b)
    for i in range(FEATURES):
        for j in range(FEATURES):
            a[j, i] = b[i, j]
    _product(basis, a, b)
    floor = np.float32(max(threshold * threshold, 1e-30))
    _diagonalise(b, basis, floor)
    for i in range(FEATURES):
        store(a, (i, 0), load(basis, (i, 0), WIDTH) * np.sqrt(max(1 - np.sqrt(floor / max(b[i, i], floor)), 0)))
    _gram(a, b)
    _product(x, b, out)


@kernel((_MATRIX, _MATRIX, array("boolean", 2), int64, float32, float32))
def affinities(
    features: np.ndarray, places: np.ndarray, touching: np.ndarray, side: int, sigma_place: float, sigma_feature: float
) -> np.ndarray:
    """Eq. 4, as (superpixels, 4): each one's weight to the neighbours that ``touching`` lists."""
    weights = np.zeros(touching.shape, np.float32)
    for k in range(len(features)):
        for n, (down, across) in enumerate(LINKS):
            if touching[k, n]:
                other = k + down * side + across
                apart = load(places, (k, 0), 2) - load(places, (other, 0), 2)
                unlike = load(features, (k, 0), FEATURES) - load(features, (other, 0), FEATURES)
                exponent = total(apart * apart) / sigma_place**2 + total(unlike * unlike) / sigma_feature**2
                weights[k, n] = np.exp(np.float32(-0.5 * min(exponent, _MAX_EXPONENT)))
    return weights


@kernel()
def _factorise(diagonal: np.ndarray, weights: np.ndarray, side: int, scale: float, band: np.ndarray) -> None:
    """diag(diagonal) + scale · M = Uᵀ E U, with Eq. 5's M. Leaves 1 / E[k] in band[k, 0] and U[k, k + d] in [k, d]."""
    count, reach = len(weights), side + 1
    for k in range(len(band)):
        store(band, (k, 0), full(0, WIDTH))
    for k in range(count):
        band[k, 0] += diagonal[k]
        for n, (down, across) in enumerate(LINKS):
            d = down * side + across
            weight = scale * weights[k, n]
            band[k, d] -= weight
            band[k, 0] += weight
            band[k + d, 0] += weight
    pivot = np.zeros((1, 2 * WIDTH), np.float32)
    for k in range(count):
        row = load(band, (k, 0), WIDTH)
        store(pivot, (0, 0), row)
        inverse = np.float32(1) / band[k, 0]
        store(band, (k, 0), row * inverse)
        band[k, 0] = inverse
        for d in range(1, reach + 1):
            for j in range(0, reach + 1 - d, 8):
                store(band, (k + d, j), load(band, (k + d, j), 8) - load(pivot, (0, d + j), 8) * band[k, d])


@kernel()
def _substitute(band: np.ndarray, side: int, x: np.ndarray) -> None:
    """Solve in place with the factors in ``band``."""
    count = len(x)
    for k in range(count):
        row = load(x, (k, 0), WIDTH)
        for j in range(max(k - side - 1, 0), k):
            row -= load(x, (j, 0), WIDTH) * band[np.uint64(j), np.uint64(k - j)]
        store(x, (k, 0), row)
    for k in range(count - 1, -1, -1):
        row = load(x, (k, 0), WIDTH) * band[k, 0]
        for j in range(min(k + side + 1, count - 1), k, -1):
            row -= load(x, (j, 0), WIDTH) * band[np.uint64(k), np.uint64(j - k)]
        store(x, (k, 0), row)


@kernel((array("float32", 1), array("float32", 2), int64, float32, array("float32", 1)))
def solve_on_graph(diagonal: np.ndarray, weights: np.ndarray, side: int, scale: float, b: np.ndarray) -> np.ndarray:
    """(diag(diagonal) + scale · M)⁻¹ b, for a positive diagonal."""
    band, x = _zeros(len(b) + side + 1), _zeros(len(b))
    for k in range(len(b)):
        x[k, 0] = b[k]
    _factorise(diagonal, weights, side, scale, band)
    _substitute(band, side, x)
    out = np.empty(len(b), np.float32)
    for k in range(len(b)):
        out[k] = x[k, 0]
    return out


@kernel((_MATRIX, _MATRIX, int64, UniTuple(float32, 3), UniTuple(float32, 3), int64, _HISTORY))
def decompose(
    features: np.ndarray,
    weights: np.ndarray,
    side: int,
    model: tuple[float, float, float],
    schedule: tuple[float, float, float],
    iterations: int,
    history: np.ndarray,
) -> np.ndarray:
    """S for D = ``features``, given (α, β, γ) and (first μ, ρ, ε). ``history`` takes S after each iteration it fits.

    The graph is that of ``affinities``, on side × side superpixels; side is even and at most 30.
    """
    alpha, beta, gamma = model
    mu, rho, epsilon = schedule
    count = len(features)
    d, low, s, h, j, x = _zeros(count), _zeros(count), _zeros(count), _zeros(count), _zeros(count), _zeros(count)
    y1, y2, y3 = _zeros(count), _zeros(count), _zeros(count)  # the multipliers, each divided by μ
    basis_low, basis_s, band = _zeros(_SQUARE), _zeros(_SQUARE), _zeros(count + side + 1)
    ones = np.ones(count, np.float32)
    for k in range(count):
        store(d, (k, 0), load(features, (k, 0), FEATURES))
    for i in range(FEATURES):
        basis_low[i, i] = basis_s[i, i] = 1

    settled = False
    for iteration in range(iterations):
        if not settled:
            _factorise(ones, weights, side, 2 * beta / mu, band)
            _substitute(band, side, h)  # Eq. 11; h held S − Y2 / μ

            cut = gamma / mu
            for k in range(count):
                at = (k, 0)
                t = load(low, at, WIDTH) - load(y3, at, WIDTH)
                t -= if_less(t, -cut, -cut, if_less(t, cut, t, cut))
                store(j, at, t)  # Eq. 13
                t += load(d, at, WIDTH) - load(s, at, WIDTH) + load(y1, at, WIDTH) + load(y3, at, WIDTH)
                store(x, at, t * 0.5)
            _shrink_singular_values(x, 1 / (2 * mu), basis_low, low)  # Eq. 15

            for k in range(count):
                at = (k, 0)
                t = load(d, at, WIDTH) - load(low, at, WIDTH) + load(h, at, WIDTH)
                store(x, at, (t + load(y1, at, WIDTH) + load(y2, at, WIDTH)) * 0.5)
            _shrink_singular_values(x, alpha / (2 * mu), basis_s, s)  # Eq. 18

            next_mu = min(rho * mu, _MU_MAX)  # Eq. 22
            ratio, mu = mu / next_mu, next_mu
            squares1 = squares2 = squares3 = full(0, WIDTH)
            for k in range(count):  # Eq. 21
                at = (k, 0)
                t = load(d, at, WIDTH) - load(low, at, WIDTH) - load(s, at, WIDTH)
                squares1 += t * t
                store(y1, at, (load(y1, at, WIDTH) + t) * ratio)
                t = load(h, at, WIDTH) - load(s, at, WIDTH)
                squares2 += t * t
                store(y2, at, (load(y2, at, WIDTH) + t) * ratio)
                store(h, at, load(s, at, WIDTH) - load(y2, at, WIDTH))
                t = load(j, at, WIDTH) - load(low, at, WIDTH)
                squares3 += t * t
                store(y3, at, (load(y3, at, WIDTH) + t) * ratio)
            settled = max(total(squares1), total(squares2), total(squares3)) < epsilon
        if iteration < len(history):
            _unpad(s, history[iteration])
    out = np.empty((count, FEATURES), np.float32)
    _unpad(s, out)
    return out
