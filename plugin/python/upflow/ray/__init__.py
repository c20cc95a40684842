"""Upflow on Ray: `upflow.ray.data` for batches of a dataset, `upflow.ray.serve` for requests."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("upflow.ray needs Ray: pip install 'upflow[ray]'", name="ray")
