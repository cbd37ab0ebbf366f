"""Plain versions of the tracker's, the screen's and the verdict's kernels."""

import numpy as np
from scipy import ndimage


def cell_means(pixels, rows):
    """The mean of each pair of rows over 16 columns."""
    return np.array(
        [[pixels[pair, col : col + 16].mean() for col in range(0, pixels.shape[1], 16)] for pair in rows.reshape(-1, 2)]
    )


def running_median(values, reach):
    return ndimage.median_filter(values, 2 * reach + 1, mode="mirror")


def fault_of_level(cells, outermost, side, usual, least):
    """0 for none, 1 for no strip, 2 for dark and 5 for saturated, with one edge in view at the most."""
    spare = len(cells) // 50
    low, middle, high = np.sort(cells)[[spare, len(cells) // 2, -1 - spare]]
    known, backdrop, bright = side
    if low >= 0.985:
        return 5
    if usual and known >= 0.01 and abs(outermost - known) < 0.3 * known:
        limit = 2 * backdrop + 0.02 if high < least else 1.3 * backdrop
        if low > max(0.85 * backdrop, 1.15 * usual) if bright else high < limit:
            return 1
    if high < least:
        return 1 if not usual and high > 0.02 and middle < 3 * low else 2
    return 0


def uncalibrated_limits(noise, windows, levels, doubtful):
    """The thresholds for a clean level of ``levels`` in each lane, whose bends count in the ``doubtful`` lanes."""
    bends = np.zeros(len(levels))
    bends[1:-1] = np.abs(np.diff(np.log(levels), 2))
    doubt = np.expm1(2.5 * ndimage.maximum_filter1d(bends * doubtful, 5))
    limits = []
    for index, (window, sigma) in enumerate(zip(windows, noise.sigmas, strict=True)):
        limit = np.minimum(6.5 * sigma * noise.lanes, window.ceiling)
        limit = limit * noise.clutter if index < 2 else np.maximum(limit * noise.clutter**3, doubt)
        limits.append(np.maximum(limit, window.floor))
    return np.array(limits)


def contrast(pixels, profile, gain, first, last):
    """pixel / level - 1, and NaN off the strip."""
    cols = np.arange(pixels.shape[1])
    on_strip = (cols >= first[:, None]) & (cols < last[:, None])
    return np.where(on_strip, pixels / (gain[:, None] * profile) - 1, np.nan)


def block_means(picture, rows, cols):
    height, width = picture.shape
    return picture.reshape(height // rows, rows, width // cols, cols).mean(axis=(1, 3))


def strength(picture, rows, cols, surround, threshold, weak):
    """For each pixel, the strongest half-overlapping window of rows × cols over it. ``surround`` is one number."""
    result = np.zeros(picture.shape)
    for y in range(0, picture.shape[0] - rows + 1, rows // 2):
        for x in range(0, picture.shape[1] - cols + 1, cols // 2):
            mean = picture[y : y + rows, x : x + cols].mean()
            ratio = min(abs(mean), np.sign(mean) * (mean - surround)) / threshold
            if ratio >= weak:
                result[y : y + rows, x : x + cols] = np.maximum(result[y : y + rows, x : x + cols], ratio)
    return result


def groups(mask, join_px):
    """Sets of pixels linked by steps that skip at most ``join_px`` rows and columns."""
    left, found = set(map(tuple, np.argwhere(mask))), set()
    while left:
        group = [left.pop()]
        for y, x in group:
            near = {(v, u) for v, u in left if max(abs(v - y), abs(u - x)) <= join_px + 1}
            left -= near
            group += near
        found.add(frozenset(group))
    return found
