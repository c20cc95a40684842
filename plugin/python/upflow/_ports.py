"""What a model tells of itself, and how values go into its inputs and come out of its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from upflow import _arrays, _dtypes, _native
from upflow._errors import Error, InvalidArgumentError
from upflow._sparse import SparseTensor
from upflow._tensor import handle_of

if TYPE_CHECKING:
    from upflow._native import _Port

# An extent is a number, a name, or "". None is an unknown rank.
_Shape: TypeAlias = list[int | str] | None

# By upflow.h's kinds.
_KIND_SPELLINGS = ("tensor({})", "seq(tensor({}))", "optional(tensor({}))", "optional(seq(tensor({})))")
_SEQUENCE, _OPTIONAL = 1, 2  # Bits of the kind.


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each extent of `shape` is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


class Port:
    def __init__(
        self,
        name: str,
        kind: int,
        number: int,
        inferred: _Shape,
        declared: _Shape,
        has_default: bool,
        map_keys: _native.Tensor | None,
        is_sparse: bool,
    ) -> None:
        self.name = name
        self.is_sparse = is_sparse
        self.number = number
        self.has_default = has_default
        self.may_be_absent = has_default or bool(kind & _OPTIONAL)
        self._kind = kind
        self._inferred = inferred
        self._declared = declared
        self._map_keys: list[int] | list[str] | None = None if map_keys is None else _arrays.unwrap(map_keys).tolist()
        # ONNX Runtime's maps are sorted by key, and of equal keys the last counts.
        self._map_columns = dict(sorted({key: column for column, key in enumerate(self._map_keys or [])}.items()))

    def native(self, index: int, convert: Callable[[Any], Any]) -> "_Port":
        """For the native conversions, which call `convert` for all but dense arrays of NumPy's own types."""
        is_plain = not (self._kind & _SEQUENCE or self.is_sparse) and _dtypes.is_numpys(self.number)
        dtype = _dtypes.to_numpy(self.number) if is_plain else None
        return index, dtype, self.number, self._map_columns or None, convert

    def as_input(self) -> NodeArg:
        if self._map_keys is not None:
            return NodeArg(self.name, f"map({self._key_type()},tensor({_dtypes.onnx_name(self.number)}))", [])
        return self._node_arg(self._declared or [])

    def as_output(self) -> NodeArg:
        """As ONNX Runtime merges them: a number that is inferred, else what is declared, else an inferred name."""
        inferred, declared = self._inferred, self._declared
        if inferred is None or declared is None or len(inferred) != len(declared):
            return self._node_arg((declared or []) if inferred is None else inferred)
        pairs = zip(inferred, declared)
        return self._node_arg([found if isinstance(found, int) or said == "" else said for found, said in pairs])

    def _node_arg(self, shape: list[int | str]) -> NodeArg:
        if self._map_keys is not None:
            return NodeArg(self.name, f"seq(map({self._key_type()},tensor(float)))", [])
        form = "sparse_tensor({})" if self.is_sparse else _KIND_SPELLINGS[self._kind]
        spelling = form.format(_dtypes.onnx_name(self.number))
        extents = [] if self._kind & _SEQUENCE else shape
        return NodeArg(self.name, spelling, [None if extent == "" else extent for extent in extents])

    def _key_type(self) -> str:
        return "string" if self._map_keys and isinstance(self._map_keys[0], str) else "int64"

    def _row_of(self, entries: Mapping[Any, Any]) -> list[Any]:
        """As DictVectorizer does, it ignores keys that are not in the vocabulary."""
        expected = self._key_type()
        for key in entries:
            if not isinstance(key, str if expected == "string" else int | np.integer):
                raise InvalidArgumentError(f"its keys are {expected}, but one is {key!r}")
        absent = "" if _dtypes.onnx_name(self.number) == "string" else 0
        return [entries.get(key, absent) for key in self._map_keys or []]

    def handle(self, value: Any) -> _native.Tensor | None:
        if value is None:
            return None
        try:
            if self._kind & _SEQUENCE and isinstance(value, list | tuple):
                return _native.sequence(self.number, [handle_of(item, self.number) for item in value])
            if self._map_keys is not None and isinstance(value, Mapping):
                value = [self._row_of(value)]
            return handle_of(value, self.number)
        except Error as error:
            raise type(error)(f'input "{self.name}": {error}') from None

    def value(self, handle: _native.Tensor | None) -> Any:
        if handle is None:
            return None
        value = _arrays.unwrap(handle)
        if self.is_sparse:
            return SparseTensor._of_dense(value)
        if self._map_keys is None:
            return value
        return [{key: row[at] for key, at in self._map_columns.items()} for row in np.atleast_2d(value).tolist()]
