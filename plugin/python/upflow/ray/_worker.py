"""What both kinds of Ray actor do: load a model onto the resources that Ray gave them, and type its inputs."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray

from upflow import InferenceSession, InvalidArgumentError, SessionOptions, _arrays
from upflow._arrays import Array


def _assigned_device() -> str:
    """Ray numbers a node's cards. CANN numbers those that ASCEND_RT_VISIBLE_DEVICES lists, if that is set."""
    cards = ray.get_runtime_context().get_accelerator_ids().get("NPU")
    if not cards:
        return "cpu"  # Not "auto", which would take another actor's card.
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return f"ascend:{visible.split(',').index(cards[0]) if visible else cards[0]}"


def load(model: Any, options: Mapping[str, Any]) -> InferenceSession:
    if isinstance(model, ray.ObjectRef):
        model = ray.get(model)
    context = ray.get_runtime_context()
    in_worker = ray.is_initialized() and (context.get_actor_id() or context.get_task_id())
    if not in_worker:
        return InferenceSession(model, **options)
    cores = max(1, math.floor(context.get_assigned_resources().get("CPU", 1)))
    settings = options.get("sess_options") or SessionOptions()
    if not settings.intra_op_num_threads:
        settings.intra_op_num_threads = cores  # On the actor's own copy.
    place = {} if options.get("providers") else {"device": _assigned_device()}
    return InferenceSession(model, **{**place, **options, "sess_options": settings})


def feed_for(session: InferenceSession, values: Mapping[str, Any]) -> dict[str, Array]:
    """The model's inputs among `values`, in its types: neither JSON nor Arrow keeps a float32 or an int32 as it was."""
    feed = {}
    for port in session._inputs:
        if port.name not in values:
            if port.has_default:
                continue
            raise InvalidArgumentError(f'input "{port.name}" is missing; there are only {", ".join(values) or "none"}')
        value = values[port.name]
        is_array_of_rows = isinstance(value, np.ndarray) and value.dtype == object
        try:
            feed[port.name] = _arrays.typed(value.tolist() if is_array_of_rows else value, port.number)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f'input "{port.name}": {error}') from None
    return feed
