"""A Ray Serve deployment that can join concurrent requests into one run."""

import asyncio
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from upflow import Error, InvalidArgumentError, OutOfRangeError
from upflow._arrays import Array
from upflow.ray import _worker

_Arrays: TypeAlias = dict[str, Array]
_BATCH_WAIT_S = 0.005


def _has_rows(value: Any) -> bool:
    """An array with an axis 0, or ZipMap's list of dicts."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict)
    return value is not None and value.ndim > 0


def _rows(values: _Arrays) -> int | None:
    """The length of axis 0, if all the values agree on one."""
    lengths = {len(value) if _has_rows(value) else None for value in values.values()}
    return lengths.pop() if len(lengths) == 1 else None


# Ray's default of 5 requests at a time would cap each batch at 5.
@serve.deployment(max_ongoing_requests=128)
class Deployment:
    """For `serve.run(Deployment.bind(model))`. `model`, `outputs` and `options` are as for the Predictor.

    Each request runs alone, unless `max_batch_size` is above 1. Then those that agree in all but axis 0 are joined
    along it, which changes the answers of a model whose rows interact, as they do under dynamic quantisation.
    """

    def __init__(
        self,
        model: Any,
        outputs: Sequence[str] | None = None,
        *,
        max_batch_size: int = 1,
        batch_wait_timeout_s: float | None = None,
        **options: Any,
    ) -> None:
        self._session = _worker.load(model, options)
        self._outputs = outputs or [port.name for port in self._session.get_outputs()]
        self._session._indices(self._outputs)  # A wrong name fails the deployment, not each request.
        self._may_join = all(port.shape and not isinstance(port.shape[0], int) for port in self._session.get_inputs())
        self._counts = {"requests": 0, "runs": 0}
        self._batches = max_batch_size != 1
        if batch_wait_timeout_s is not None and not self._batches:
            warnings.warn("batch_wait_timeout_s has no effect unless max_batch_size is above 1", stacklevel=2)
        self._answer.set_max_batch_size(max_batch_size)
        self._answer.set_batch_wait_timeout_s(_BATCH_WAIT_S if batch_wait_timeout_s is None else batch_wait_timeout_s)

    async def run(self, inputs: Mapping[str, Any]) -> _Arrays:
        """For a handle: arrays or lists by name, to arrays by name."""
        if not isinstance(inputs, Mapping):
            raise InvalidArgumentError(f"a request maps the inputs' names to values, but is a {type(inputs).__name__}")
        feed = _worker.feed_for(self._session, inputs)
        if unknown := inputs.keys() - feed.keys():
            raise InvalidArgumentError(f'the model has no input "{unknown.pop()}"')
        self._counts["requests"] += 1
        answer = await (self._answer(feed) if self._batches else self._run_one(feed))
        if isinstance(answer, Error):
            raise answer
        return answer

    async def __call__(self, request: Request) -> Response:
        """For HTTP: the same as JSON, with nested lists. A bad request gets status 400 and {"error": message}."""
        try:
            outputs = await self.run(await request.json())
        except (ValueError, OutOfRangeError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({name: _as_json(value) for name, value in outputs.items()})

    def stats(self) -> dict[str, Any]:
        """This replica's device, and how many requests and runs it has had."""
        return {"device": self._session.device.name, **self._counts}

    @serve.batch
    async def _answer(self, feeds: list[_Arrays]) -> list[_Arrays | Error]:
        groups: dict[object, list[int]] = defaultdict(list)
        for index, feed in enumerate(feeds):
            joins = self._may_join and _rows(feed) is not None
            groups[tuple((name, array.shape[1:]) for name, array in feed.items()) if joins else index].append(index)
        results = await asyncio.gather(*(self._run_group([feeds[i] for i in group]) for group in groups.values()))
        answers = {
            index: answer for group, found in zip(groups.values(), results) for index, answer in zip(group, found)
        }
        return [answers[index] for index in range(len(feeds))]

    async def _run_group(self, feeds: list[_Arrays]) -> Sequence[_Arrays | Error]:
        if len(feeds) > 1:
            ends = np.cumsum([_rows(feed) or 0 for feed in feeds])
            joined = await self._run_one({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
            if not isinstance(joined, Error):
                if _rows(joined) == ends[-1]:
                    spans = map(slice, [0, *ends], ends)
                    return [{name: value[span] for name, value in joined.items()} for span in spans]
                self._may_join = False
        # Also after a failure, which must reach only the request that caused it.
        return await asyncio.gather(*map(self._run_one, feeds))

    async def _run_one(self, feed: _Arrays) -> _Arrays | Error:
        self._counts["runs"] += 1
        try:
            return dict(zip(self._outputs, await self._session.submit(self._outputs, feed)))
        except Error as error:
            return error


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: score if math.isfinite(score) else None for key, score in value.items()}
    if not isinstance(value, np.ndarray):
        return None if value is None else [_as_json(item) for item in value]
    if "float" in value.dtype.name:
        return np.where(np.isfinite(value), value.astype(np.float64).astype(object), np.array(None)).tolist()
    return value.tolist()
