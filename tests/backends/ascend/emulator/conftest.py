from collections.abc import Iterator

import pytest
from cann_client import Cann


def session(root: str) -> Iterator[Cann]:
    cann = Cann(root).open()
    cann.aclSetCompileopt(0, b"must_keep_origin_dtype")
    cann.aclSetCompileopt(14, b"00")
    yield cann
    cann.close()


@pytest.fixture
def cann() -> Iterator[Cann]:
    yield from session("910B4")


@pytest.fixture
def cann8() -> Iterator[Cann]:
    yield from session("910B4-cann8.1")


@pytest.fixture
def cann310() -> Iterator[Cann]:
    yield from session("310P3")
