"""DLRSD in plain NumPy and scikit-image: slow, in float64, with full SVDs and dense matrices.

As in the paper, a matrix has one column for each superpixel.
"""

import numpy as np
from scipy import ndimage
from skimage.transform import downscale_local_mean, rescale


def blur(image, across, along):
    return ndimage.gaussian_filter(image.astype(float), (along, across), truncate=2.5)


def halve(image):
    return downscale_local_mean(image.astype(float), 2)


def enlarge(image, factor):
    return rescale(image.astype(float), factor, order=1, mode="edge")


def peak(image):
    v = np.maximum(image.astype(float), 0)
    return np.sqrt((v**4).sum() / (v**3).sum() * v.max())


def grain(image):
    return np.abs(np.diff(np.diff(image, 2, axis=0), 2, axis=1)).mean() / 6


def lone_contrast(grey):
    """The smoothed contrast, the unsmoothed one at half size, and the limits of shading."""
    small = halve(halve(grey))
    marks = np.sqrt(small) - blur(np.sqrt(small), 4, 4)
    noise_share = min(np.pi / 2 * grain(np.sqrt(small)) ** 2 / (marks**2).mean(), 0.9)
    polarity = 1 if (marks**3).mean() / (marks**2).mean() ** 1.5 > 0.3 * (1 - noise_share) else -1

    def lighting(profile):
        _, tilt, curve = np.polynomial.legendre.legfit((np.arange(50) + 0.5) / 25 - 1, profile, 2)
        return np.polynomial.legendre.legval((np.arange(200) + 0.5) / 100 - 1, [0, 0.65 * tilt, 0.33 * curve])

    even = grey - lighting(small.mean(axis=1))[:, None] - lighting(small.mean(axis=0))
    level = np.median(downscale_local_mean(even, 8))
    contrast = polarity * (even - level)
    small = halve(halve(contrast))
    width = min(2 + 12 * grain(halve(contrast)) / small.max(), 5)
    down, sideways = ((ndimage.sobel(small, axis)[1:-1, 1:-1] ** 2).sum() for axis in (0, 1))
    stretch = np.clip((sideways / down) ** 0.3, 1 / 3, 3)
    smooth = blur(contrast, width / stretch, width * stretch)
    return smooth / peak(smooth), halve(contrast) / peak(smooth), np.array([-0.02, 0.16]) * level / peak(smooth)


def superpixels(image, side, rounds, least_spread):
    """Adaptive SLIC: the labels, and each cluster's (row, col, grey)."""
    step = len(image) / side
    seeds = (np.indices((side, side)).reshape(2, -1).T + 0.5) * step
    centres = np.column_stack([seeds - 0.5, image[tuple(seeds.astype(int).T)]])
    spreads = np.full(side**2, least_spread)
    pixels = np.dstack([*np.indices(image.shape), image])
    labels = np.zeros(image.shape, int)
    for _ in range(rounds):
        nearest = np.full(image.shape, np.inf)
        for k, centre in enumerate(centres):
            window = tuple(slice(max(int(c - step + 1), 0), int(c + step + 1)) for c in centre[:2])
            distance = (((pixels[window] - centre) / (step, step, spreads[k])) ** 2).sum(axis=2)
            labels[window][distance < nearest[window]] = k
            nearest[window] = np.minimum(nearest[window], distance)
        for k in np.unique(labels):
            members = pixels[labels == k]
            spreads[k] = max(least_spread, np.abs(members[:, 2] - centres[k, 2]).max())
            centres[k] = members.mean(axis=0)
    return labels, centres


def adjacency(labels, side):
    """Which superpixels share a border and grew from neighbouring seeds."""
    met = np.zeros((side**2, side**2), bool)
    met[labels[1:], labels[:-1]] = met[labels[:, 1:], labels[:, :-1]] = True
    seeds = np.indices((side, side)).reshape(2, -1)
    return (met | met.T) & (np.abs(seeds[:, :, None] - seeds[:, None]).max(axis=0) == 1)


def texture_features(image, labels, count):
    """The 24 rows of D that follow the grey one."""
    y, x = np.mgrid[-3:4, -3:4]
    window = np.exp(-(x**2 + y**2) / (2 * 1.6**2))
    binomial = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    image = image.astype(float)
    rows = []
    for level, cell in (image, 2), (ndimage.correlate(image, binomial, mode="mirror")[::2, ::2], 4):
        banks = []
        for angle in np.arange(8) * np.pi / 8:
            phase = 2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / 4
            banks.append([window * (np.cos(phase) - np.average(np.cos(phase), weights=window)), window * np.sin(phase)])
        banks += [[window * (x * np.cos(angle) + y * np.sin(angle))] for angle in np.arange(4) * np.pi / 4]
        for bank in banks:
            size = np.sqrt(sum(ndimage.correlate(level, taps / np.abs(taps).sum()) ** 2 for taps in bank))
            cells = np.kron(size[::2, ::2], np.ones((cell, cell)))
            areas = np.maximum(np.bincount(labels.ravel(), minlength=count), 1)
            rows.append(np.bincount(labels.ravel(), cells.ravel(), count) / areas)
    return np.array(rows)


def affinity(d, places, adjacent, sigma_place, sigma_feature):
    """Eq. 4."""
    apart = ((places[:, None] - places) ** 2).sum(axis=2)
    unlike = ((d[:, :, None] - d[:, None]) ** 2).sum(axis=0)
    return adjacent * np.exp(-apart / (2 * sigma_place**2)) * np.exp(-unlike / (2 * sigma_feature**2))


def laplacian(w):
    """Eq. 5."""
    return np.diag(w.sum(axis=1)) - w


def objective(d, s, m, alpha, beta, gamma):
    """Eq. 6."""
    nuclear = np.linalg.norm(d - s, "nuc") + alpha * np.linalg.norm(s, "nuc")
    return nuclear + beta * np.trace(s @ m @ s.T) + gamma * np.abs(d - s).sum()


def shrink(t, by):
    """Eq. 14."""
    return np.sign(t) * np.maximum(np.abs(t) - by, 0)


def shrink_singular_values(t, by):
    u, sigma, vt = np.linalg.svd(t, full_matrices=False)
    return u * shrink(sigma, by) @ vt


def decompose(d, m, alpha, beta, gamma, mu, rho, iterations):
    """Algorithm 1, with the thresholds that Eq. 15 and 18 imply. Returns S."""
    low = s = y1 = y2 = y3 = np.zeros(d.shape)
    for _ in range(iterations):
        h = (s - y2 / mu) @ np.linalg.inv(np.eye(len(m)) + 2 * beta / mu * m)
        j = shrink(low - y3 / mu, gamma / mu)
        low = shrink_singular_values((d - s + j + (y1 + y3) / mu) / 2, 1 / (2 * mu))
        s = shrink_singular_values((d - low + h + (y1 + y2) / mu) / 2, alpha / (2 * mu))
        y1, y2, y3 = y1 + mu * (d - low - s), y2 + mu * (h - s), y3 + mu * (j - low)
        mu = min(rho * mu, 1e10)
    return s


def enhance(foreground, background, m, smoothness):
    """Eq. 26."""
    return np.linalg.solve(np.diag(foreground + background) + smoothness * m, foreground)


def own_heights(contrast, shading):
    sizes = np.minimum(np.abs(contrast), np.abs(contrast - shading))
    return sizes / np.maximum(ndimage.maximum_filter(sizes, 5), 1)


def saliency(grey):
    """The default chain for a lone 200 × 200 tile that is not flat, from 0 to 255."""
    smooth, detail, limits = lone_contrast(grey)
    labels, centres = superpixels(halve(smooth), 14, 2, 0.25)
    gains = np.tile([5.5] * 8 + [0.4] * 4, 2)[:, None]
    d = 3 * np.vstack([centres[:, 2], gains * texture_features(detail, labels, 196)])
    m = laplacian(affinity(d, centres[:, :2], adjacency(labels, 14), 100, 12))
    s = decompose(d, m, 0.2, 0.1, 0.3, 0.1, 1.5, 8)

    shading = np.clip(s[0] / 3, *limits)
    foreground = np.vstack([d[0] - 3 * shading, (d - s)[1:]]).max(axis=0)
    sure = np.clip(2.8 * foreground / foreground.max(), 0, 1)
    enhanced = enhance(sure**2, (1 - sure) ** 2, m, 0.45)
    shading, enhanced = (enlarge(blur(values[labels[::2, ::2]], 1.5, 1.5), 4) for values in (shading, enhanced))
    evidence = (smooth - shading) / peak(smooth - shading) * (0.29 + 0.41 * enhanced) + 0.33 * enhanced
    return 255 * (0.9 * np.clip((evidence - 0.13) / 0.65, 0, 1) + 0.1 * np.clip(evidence + 0.2, 0, 1))


def paper_saliency(d, m):
    """Sections 4.2 and 4.3 with the paper's parameters, for each superpixel, from 0 to 1."""

    def stretched(values):
        return (values - values.min()) / np.ptp(values)

    s = decompose(d, m, 0.35, 1.2, 0.1, 0.1, 1.1, 100)
    return stretched(enhance(stretched(s.max(axis=0)), stretched((d - s).max(axis=0)), m, 2))
