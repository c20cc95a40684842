"""A Ray Serve deployment that joins concurrent requests into one run."""

import asyncio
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


def _rows(feed: _Arrays) -> int | None:
    """The length of axis 0, if all the arrays agree on one."""
    lengths = {len(array) if array.ndim else None for array in feed.values()}
    return lengths.pop() if len(lengths) == 1 else None


# Ray's default of 5 requests at a time would cap each batch at 5.
@serve.deployment(max_ongoing_requests=128)
class Deployment:
    """For `serve.run(Deployment.bind(model))`. `model`, `outputs` and `options` are as for the Predictor.

    Requests that agree in all but axis 0 are joined along it, so the model must treat its rows independently.
    `max_batch_size=1` turns that off.
    """

    def __init__(
        self,
        model: Any,
        outputs: Sequence[str] | None = None,
        *,
        max_batch_size: int = 16,
        batch_wait_timeout_s: float = 0.005,
        **options: Any,
    ) -> None:
        self._session = _worker.load(model, options)
        self._outputs = outputs or [port.name for port in self._session.get_outputs()]
        self._session._indices(self._outputs)  # A wrong name fails the deployment, not each request.
        self._may_join = all(port.shape and not isinstance(port.shape[0], int) for port in self._session.get_inputs())
        self._counts = {"requests": 0, "runs": 0}
        self._answer.set_max_batch_size(max_batch_size)
        self._answer.set_batch_wait_timeout_s(batch_wait_timeout_s)

    async def run(self, inputs: Mapping[str, Any]) -> _Arrays:
        """For a handle: arrays or lists by name, to arrays by name."""
        if not isinstance(inputs, Mapping):
            raise InvalidArgumentError(f"a request maps the inputs' names to values, but is a {type(inputs).__name__}")
        feed = _worker.feed_for(self._session, inputs)
        if unknown := inputs.keys() - feed.keys():
            raise InvalidArgumentError(f'the model has no input "{unknown.pop()}"')
        self._counts["requests"] += 1
        answer = await self._answer(feed)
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
                if all(isinstance(value, np.ndarray) for value in joined.values()) and _rows(joined) == ends[-1]:
                    pieces = zip(*(np.split(array, ends[:-1]) for array in joined.values()))
                    return [dict(zip(joined, piece)) for piece in pieces]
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
    if not isinstance(value, np.ndarray):
        return None if value is None else [_as_json(item) for item in value]
    if "float" in value.dtype.name:
        return np.where(np.isfinite(value), value.astype(np.float64).astype(object), np.array(None)).tolist()
    return value.tolist()
