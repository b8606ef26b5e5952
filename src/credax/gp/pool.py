"""Large data in batches, and a sample of it that does not depend on its order."""

from collections.abc import Iterator

import numpy as np

from credax.gp.information import Data

# The columns of a table. The coordinates come first.
POINT, VALUE, VARIANCE = slice(-2), -2, -1
MOST_ROWS, CHUNK = 2**17, 2**15
# The pilot has a row from each of so many cells, as many in clusters, and some lonely ones.
CELLS, CLUSTER, LONELY = 256, 16, 32


def batches(data: Data, noise: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Tables of at most `size` rows, without the missing ones. No grid is spelled out."""
    given = [*data.functional.terms[0].points.values(), data.values, noise]
    columns = [np.broadcast_to(x, data.functional.shape) for x in given]
    for start in range(0, data.functional.size, size):
        table = np.stack([x.flat[start : start + size] for x in columns], 1)
        table[:, VARIANCE] **= 2
        if len(table := table[~np.isnan(table[:, VALUE])]):
            yield table


def pooled(data: Data, noise: np.ndarray) -> np.ndarray:
    """The rows of least hash, so ordered that each aligned run of 2^k is a compact cell."""
    ends = np.array([(x.min(0), x.max(0)) for x in batches(data, noise, CHUNK)])
    low, extent = ends.min((0, 1)), np.ptp(ends, (0, 1))
    extent[extent == 0] = 1
    pool, keys = np.zeros((0, len(low))), np.zeros(0, np.uint64)
    for table in batches(data, noise, CHUNK):
        keys = np.concatenate([keys, _hashes((table - low) / extent)])
        kept = np.argsort(keys, kind="stable")[:MOST_ROWS]
        pool, keys = np.concatenate([pool, table])[kept], keys[kept]
    cells = pool[None, : 2 ** int(np.log2(len(pool)))]
    while cells.shape[1] > 1:
        widest = np.argmax(cells[..., POINT].std(1) / extent[POINT], 1)
        order = np.argsort(cells[np.arange(len(cells)), :, widest], 1, kind="stable")
        cells = np.take_along_axis(cells, order[..., None], 1)
        cells = cells.reshape(2 * len(cells), -1, len(low))
    return cells[:, 0]


def pilot(pool: np.ndarray) -> np.ndarray:
    """About 500 rows that show every scale: some spread evenly, the rest in clusters.

    Where the field allows it, a row is the mean of a cell, which shows what noise hides.
    """
    random, widest, runs = np.random.default_rng(0), _widest_flat_cell(pool), []
    cells, noise = np.arange(len(pool)).reshape(CELLS, -1), scatter(pool, 2)
    count = min(CLUSTER, cells.shape[1])
    powers = np.linspace(0, np.log2(cells.shape[1] / count), CELLS // count)
    strides = dict(zip(random.permutation(CELLS), 2 ** powers.round(), strict=False))
    for index, cell in enumerate(cells):
        parts = [cell]
        if index in strides:
            cluster = random.choice(cell.reshape(-1, count * int(strides[index])))
            parts = np.split(cluster, count)
        for part in parts:
            run = random.choice(part.reshape(-1, min(widest, len(part))))
            is_flat = pool[run, VALUE].var() < noise * (1.5 + 8 / len(run) ** 0.5)
            runs.append(run if is_flat else run[:1])
    lonely = loneliest(pool, len(pool))
    runs += list(lonely[~np.isin(lonely, np.concatenate(runs))][:LONELY, None])
    rows = np.array([pool[run].mean(0) for run in runs])
    rows[:, VARIANCE] /= list(map(len, runs))
    # An exact value that is repeated says nothing more, but would shrink the fitted prior.
    return rows if rows[:, VARIANCE].any() else np.unique(rows, axis=0)


def loneliest(pool: np.ndarray, count: int) -> np.ndarray:
    """The indices of rows far from their neighbours, which an even sample would miss."""
    points = pool[:, POINT]
    gaps = (points[::2] - points[1::2]) / np.maximum(np.ptp(points, axis=0), 1e-300)
    distances = np.repeat(np.linalg.norm(gaps, axis=1).round(9), 2)
    # On a grid they all tie, and then any will do so long as they are spread out.
    order = np.random.default_rng(0).permutation(len(pool))
    return order[np.argsort(-distances[order], kind="stable")[:count]]


def scatter(pool: np.ndarray, size: int) -> float:
    """The variance of the values within cells of so many rows."""
    return float(pool[:, VALUE].reshape(-1, size).var(1, ddof=1).mean())


def _widest_flat_cell(pool: np.ndarray) -> int:
    """The most rows among which the field varies little, beside its noise and its range."""
    noise, size = scatter(pool, 2), 1
    allowed = noise + min(noise / 4, (scatter(pool, len(pool)) - noise) / 20)
    allowed += 2 * noise / np.sqrt(len(pool))  # what chance adds
    while size < len(pool) / CELLS and scatter(pool, max(2 * size, 4)) < allowed:
        size *= 2
    return size


def _hashes(shares: np.ndarray) -> np.ndarray:
    """Rounding the shares first makes the hash the same in any units."""
    keys = np.zeros(len(shares), np.uint64)
    for column in np.rint(shares.T * 2**26).astype(np.uint64):
        keys += column + np.uint64(1)
        for _ in range(2):
            keys *= np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(32)
    return keys
