"""Exact nearest-neighbour search among windows, in bounded memory."""

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.preprocessing.windows import Samples

CHUNK_ROWS = 2048
# float32 products can misorder near ties, so this many extra candidates are reranked in float64.
EXTRA_CANDIDATES = 8


def find_nearest_rows(
    samples: Samples,
    queries: Float32Array,
    candidates: IntArray,
    count: int,
    excluded_rows: IntArray | None = None,
) -> IntArray:
    """Find the candidates nearest to each query, by Euclidean distance.

    Parameters
    ----------
    samples
        The data that ``candidates`` index.
    queries
        In the layout of `Samples.get_flat_rows`.
    candidates
        The row indices to search.
    count
        The number of neighbours of each query.
    excluded_rows
        (queries, any): for each query, candidates within one window of these rows are excluded.

    Returns
    -------
    numpy.ndarray
        (queries, count): row indices, nearest first.
    """
    top_k = min(count + EXTRA_CANDIDATES, len(candidates))
    best_distances = np.full((len(queries), top_k), np.inf, np.float32)
    best_rows = np.zeros((len(queries), top_k), np.int64)
    for candidate_start in range(0, len(candidates), CHUNK_ROWS):
        rows = candidates[candidate_start : candidate_start + CHUNK_ROWS]
        chunk = samples.get_flat_rows(rows)
        half_norms = np.einsum("ij,ij->i", chunk, chunk) / 2
        for query_start in range(0, len(queries), CHUNK_ROWS):
            batch = slice(query_start, query_start + CHUNK_ROWS)
            # Half the squared distance, minus a term that is the same for every candidate.
            distances = half_norms - queries[batch] @ chunk.T
            if excluded_rows is not None:
                for excluded_indices in excluded_rows[batch].T:
                    distances[np.abs(rows - excluded_indices[:, None]) < samples.window] = np.inf
            merged_distances = np.concatenate([best_distances[batch], distances], axis=1)
            order = np.argpartition(merged_distances, top_k - 1, axis=1)[:, :top_k]
            previous_indices = np.minimum(order, top_k - 1)
            previous_rows = np.take_along_axis(best_rows[batch], previous_indices, axis=1)
            chunk_rows = rows[np.maximum(order - top_k, 0)]
            best_rows[batch] = np.where(order < top_k, previous_rows, chunk_rows)
            best_distances[batch] = np.take_along_axis(merged_distances, order, axis=1)

    nearest_rows = np.empty((len(queries), count), np.int64)
    for index, query in enumerate(queries):
        top_rows = np.sort(best_rows[index, np.isfinite(best_distances[index])])
        offsets = samples.get_flat_rows(top_rows).astype(np.float64) - query
        order = np.argsort(np.einsum("ij,ij->i", offsets, offsets), kind="stable")
        nearest_rows[index] = top_rows[order[:count]]
    return nearest_rows
