"""Large data in batches, and a sample of it that does not depend on its order."""

from collections.abc import Iterator

import numpy as np

from credax.gp.information import Data

# The columns of a table. The coordinates come first.
POINT, VALUE, VARIANCE = slice(-2), -2, -1
MOST_ROWS, CHUNK = 2**17, 2**15
# The pilot has a row from each of so many cells, and as many rows again in clusters.
CELLS, CLUSTER = 256, 16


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
    random, widest, rows = np.random.default_rng(0), _widest_flat_cell(pool), []
    cells = pool.reshape(CELLS, -1, pool.shape[1])
    count = min(CLUSTER, cells.shape[1])
    powers = np.linspace(0, np.log2(cells.shape[1] / count), CELLS // count)
    strides = dict(zip(random.permutation(CELLS), 2 ** powers.round(), strict=False))

    def some_run(table: np.ndarray, size: int) -> np.ndarray:
        return random.choice(table.reshape(-1, size, table.shape[1]))

    for index, cell in enumerate(cells):
        parts = [cell]
        if index in strides:
            parts = np.split(some_run(cell, count * int(strides[index])), count)
        for part in parts:
            run = some_run(part, min(widest, len(part)))
            rows.append(run.mean(0))
            rows[-1][VARIANCE] /= len(run)
    return np.array(rows)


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
