from typing import Any

from numpy import ndarray

from ._core import Field
from ._threads import Team

_Parts = tuple[ndarray, ndarray, ndarray]

class SparseTable:
    def __init__(
        self,
        X: Any,
        unit: float = 1,
        magnitude: float = 1,
        inverse_norms: ndarray | None = None,
        weights: ndarray | None = None,
    ) -> None: ...
    def take(self, rows: ndarray) -> _Parts: ...
    def inverse_norms(self) -> ndarray: ...

class Structure:
    def __init__(self, team: Team) -> None: ...
    def of(self, indptr: ndarray, indices: ndarray) -> tuple[int, bool]: ...

class Columns:
    used: ndarray
    def __init__(self, matrices: list[Any], team: Team) -> None: ...
    def narrow(self, matrix: Any) -> ndarray: ...
    def widen(self, matrix: Any) -> ndarray: ...

class SparseDistances:
    def __init__(self, table: SparseTable, centers: Any, team: Team) -> None: ...
    def own(self, labels: ndarray, zoom: float = 1) -> ndarray: ...
    def every(self, zoom: float = 1) -> ndarray: ...
    def finish(self, dots: ndarray, first: int, root: bool, factor: float) -> None: ...

class SparseSums:
    def __init__(self, table: SparseTable, k: int, team: Team, state: dict[str, Any]) -> None: ...
    def start_from(self, centers: Any, factors: ndarray) -> None: ...
    def update(self, labels: ndarray) -> tuple[_Parts, ndarray]: ...
    def sizes(self) -> ndarray: ...

class SparseMeans:
    def __init__(self, team: Team) -> None: ...
    def of(
        self, sums: Any, weights: ndarray, old: Any, unit: float, cosine: bool
    ) -> tuple[_Parts, float]: ...

class SparseAssigner:
    n_products: int
    n_doubts: int
    def assign(self, centers: Any) -> tuple[int, int, int]: ...

class TableAssigner(SparseAssigner):
    def __init__(self, table: SparseTable, k: int, team: Team, state: dict[str, Any]) -> None: ...

class BlockMax(SparseAssigner):
    def __init__(
        self, table: SparseTable, k: int, team: Team, state: dict[str, Any], table_bytes: int
    ) -> None: ...

class FileAssigner(SparseAssigner):
    floor: float
    def __init__(
        self,
        table: SparseTable,
        k: int,
        team: Team,
        state: dict[str, Any],
        skips_unchanged: bool,
        filters: bool,
    ) -> None: ...

class SparseField(Field):
    def __init__(
        self, table: SparseTable, closest: ndarray, weights: ndarray | None, team: Team
    ) -> None: ...
