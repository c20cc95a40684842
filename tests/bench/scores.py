"""Ratios against the better peer, their targets, and the tables of docs/performance.md."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Column:
    title: str
    unit: str
    least_mean: float
    least_each: float


@dataclass
class Table:
    """Each cell is a ratio, above 1 if Upflow wins, and Upflow's own figure."""

    name: str
    columns: Sequence[Column]
    rows: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    shares: dict[str, str] = field(default_factory=dict)  # Of the machine's limit.

    def ratios(self, column: Column) -> list[float]:
        return [cells[self.columns.index(column)][0] for cells in self.rows.values()]

    def mean(self, column: Column) -> float:
        return statistics.geometric_mean(self.ratios(column))

    def markdown(self) -> str:
        def cell(column: Column, ratio: float, figure: float) -> str:
            return f"{ratio:.2f} ({float(f'{figure:.3g}'):g} {column.unit})"

        lines = [
            ["Workload", *(column.title for column in self.columns), "Share of the limit"],
            ["---"] * (len(self.columns) + 2),
            *(
                [f"`{name}`", *(cell(column, *each) for column, each in zip(self.columns, cells)), self.shares[name]]
                for name, cells in self.rows.items()
            ),
            ["Geometric mean", *(f"**{self.mean(column):.2f}**" for column in self.columns), ""],
            ["Target: mean, and worst", *(f"{each.least_mean}, {each.least_each}" for each in self.columns), ""],
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def report(self, folder: Path, note: str) -> bool:
        """Prints the table and writes it into `folder`. Says whether every target is met."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.name}.md").write_text(text := f"{self.markdown()}\n{note}\n")
        print(f"\n{text}", flush=True)
        missed = [
            column
            for column in self.columns
            if self.mean(column) < column.least_mean or min(self.ratios(column)) < column.least_each
        ]
        for column in missed:
            print(f"{self.name}, {column.title}: MISSED a mean of {column.least_mean}, none under {column.least_each}")
        return not missed
