"""A predictor for Ray Data."""

from collections.abc import Mapping, Sequence
from typing import Any

from upflow._arrays import Array
from upflow.ray import _worker


class Predictor:
    """For `Dataset.map_batches(Predictor, fn_constructor_args=[model])`.

    Columns named like the model's inputs feed it. The result has the other columns, and one for each of `outputs`, by
    default all. `model` is a path on every node, bytes, or a reference to bytes. `options` go to the InferenceSession.
    """

    def __init__(self, model: Any, outputs: Sequence[str] | None = None, **options: Any) -> None:
        self.session = _worker.load(model, options)
        self._outputs = outputs or [port.name for port in self.session.get_outputs()]

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        feed = _worker.feed_for(self.session, batch)
        others = {name: column for name, column in batch.items() if name not in feed}
        return others | dict(zip(self._outputs, self.session.run(self._outputs, feed)))
