"""A predictor for Ray Data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from upflow import InvalidArgumentError
from upflow._arrays import Array
from upflow.ray import _worker


def _column(rows: list[Any]) -> Array:
    """As Ray has one: rows of several shapes are an array of objects."""
    if len({np.shape(row) for row in rows}) == 1:
        return np.array(rows)
    return np.fromiter(rows, object, len(rows))


class Predictor:
    """For `Dataset.map_batches(Predictor, fn_constructor_args=[model])`.

    Columns named like the model's inputs feed it. The result has the other columns, and one for each of `outputs`, by
    default all. `model` is a path on every node, bytes, or a reference to bytes. `options` go to the InferenceSession.
    """

    def __init__(self, model: Any, outputs: Sequence[str] | None = None, **options: Any) -> None:
        self.session = _worker.load(model, options)
        self._outputs = outputs or [port.name for port in self.session.get_outputs()]
        firsts = {port.shape[0] for port in self.session.get_inputs() if port.shape}
        self._fixed_rows = next((first for first in firsts if isinstance(first, int)), 0) if len(firsts) == 1 else 0

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        columns = {port.name: batch[port.name] for port in self.session._inputs if port.name in batch}
        others = {name: column for name, column in batch.items() if name not in columns}
        parts = self._parts(columns)
        if len(parts) <= 1 and all(self._fixed_rows in (0, len(part)) for part in parts):
            return others | dict(zip(self._outputs, self._run(batch)))
        results = {name: [None] * sum(map(len, parts)) for name in self._outputs}
        for part in parts:
            filled = part + part[-1:] * (self._fixed_rows - len(part))
            outputs = self._run(others | {name: column[filled] for name, column in columns.items()})
            for name, output in zip(self._outputs, outputs):
                if np.shape(output)[:1] != (len(filled),):
                    raise InvalidArgumentError(f'output "{name}" has no row for each row of the inputs')
                for row, value in zip(part, output):
                    results[name][row] = value
        return others | {name: _column(rows) for name, rows in results.items()}

    def _parts(self, columns: Mapping[str, Array]) -> list[list[int]]:
        """The rows of each run: they have one shape, and are no more than the model takes."""
        ragged = [column for column in columns.values() if getattr(column, "dtype", None) == np.dtype(object)]
        if not (ragged or self._fixed_rows):
            return []
        groups: dict[object, list[int]] = defaultdict(list)
        for row in range(min(map(len, columns.values()), default=0)):
            groups[tuple(np.shape(column[row]) for column in ragged)].append(row)
        most = self._fixed_rows or max(map(len, groups.values()), default=1)
        return [rows[start : start + most] for rows in groups.values() for start in range(0, len(rows), most)]

    def _run(self, batch: Mapping[str, Array]) -> list[Any]:
        return self.session.run(self._outputs, _worker.feed_for(self.session, batch))
