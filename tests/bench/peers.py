"""Sets of workloads beside ONNX Runtime and OpenVINO. The engines alternate, and each keeps its best round."""

import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import chart
import engines
import workloads
from check_cases import check, read_tensors
from command_line import BUILD, Upflow
from scores import Column, Table

SECONDS = 0.7


@dataclass(frozen=True)
class Measure(Column):
    field: str
    ours: str = "upflow"
    is_cold: bool = False


latency = partial(Measure, "Latency", "ms", field="median_ms")
warm_start = partial(Measure, "Warm start", "ms", field="first_result_ms")
cold_start = partial(Measure, "Cold start", "ms", field="first_result_ms", is_cold=True)
peak_memory = partial(Measure, "Peak memory", "MB", field="peak_rss_mb")


@dataclass(frozen=True)
class Suite:
    workloads: str
    measures: tuple[Measure, ...]
    peers: tuple[str, ...] = ("onnxruntime", "openvino")


SUITES = {
    "float": Suite("workloads", (latency(1.3, 1.1), warm_start(5, 1.2), cold_start(1.0, 0.6), peak_memory(1.7, 1.0))),
    "families": Suite("families", (latency(1.3, 1.05),)),
    "quantized": Suite("quantized", (latency(1.3, 1.0), warm_start(2.5, 1.2), peak_memory(1.2, 1.0))),
    "applications": Suite(
        "applications", (latency(2.0, 1.0), Measure("From Python", "ms", 1.0, 1.0, "median_ms", "upflow-python"))
    ),
    "bf16": Suite(
        "workloads",
        (latency(1.0, 0.9, ours="upflow-bf16"), Measure("Error", "%", 1.0, 0.9, "error", "upflow-bf16")),
        ("openvino-bf16",),
    ),
}
Best = dict[Measure, dict[str, float]]  # By engine.


def error_of(upflow: Upflow, engine: str, case: Path) -> float:
    with tempfile.TemporaryDirectory() as outputs:
        upflow("run", *engines.flags_of(engine, case), "--outputs", outputs)
        return engines.largest_error(list(read_tensors(Path(outputs), "output").values()), case)


def measure_workload(upflow: Upflow, suite: Suite, case: Path, rounds: int) -> Best:
    if fault := check(str(upflow.path), case, ["--device", "cpu"], scaled=True):
        raise AssertionError(f"{case.name}: {fault}")
    warm: dict[str, list[dict[str, float]]] = {}
    cold: dict[str, list[dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as caches:
        for engine in dict.fromkeys([*(measure.ours for measure in suite.measures), *suite.peers]):
            try:
                cold[engine], warm[engine] = [engines.sample(engine, case, f"{caches}/{engine}", 0)], []
            except subprocess.CalledProcessError as error:
                if engine not in suite.peers:
                    raise AssertionError(f"{case.name}: {error.stderr.decode()}") from error
                print(f"{case.name}: {engine} cannot run it")
        for turn in range(rounds):
            for engine in warm:
                if turn > 0 and any(measure.is_cold for measure in suite.measures):
                    with tempfile.TemporaryDirectory() as empty:
                        cold[engine].append(engines.sample(engine, case, empty, 0))
                warm[engine].append(engines.sample(engine, case, f"{caches}/{engine}", SECONDS))

    def best(measure: Measure, engine: str) -> float:
        if measure.field != "error":
            return min(each[measure.field] for each in (cold if measure.is_cold else warm)[engine])
        return 100 * (error_of(upflow, engine, case) if engine == measure.ours else warm[engine][0]["error"])

    return {
        measure: {engine: best(measure, engine) for engine in (measure.ours, *suite.peers) if engine in warm}
        for measure in suite.measures
    }


@dataclass
class Work:
    flops: float
    bytes: float  # That kernels read and write.
    peak: dict[str, float]

    @classmethod
    def of(cls, upflow: Upflow, case: Path) -> "Work":
        profile = upflow.json("profile", *engines.flags_of("upflow", case), "--seconds", 0)
        flops, moved = (
            sum(row[rate] * row["duration_us"] * 1e3 for row in profile["groups"]) for rate in ("gflops", "gb_per_s")
        )
        return cls(flops, moved, profile["host_peak"])

    def share(self, milliseconds: float, gflops: float, gb_per_s: float) -> str:
        """Of whichever limit is nearer."""
        arithmetic, memory = (each / milliseconds / 1e6 for each in (self.flops / gflops, self.bytes / gb_per_s))
        return f"{arithmetic:.0%} of float32's" if self.flops >= self.bytes else f"{memory:.0%} of memory's"


def report(name: str, upflow: Upflow, rounds: int) -> bool:
    """Writes the suite's table and chart into build/bench, and says whether every target is met."""
    suite, work = SUITES[name], {}
    table = Table(name, suite.measures)
    for case in workloads.of_set(suite.workloads):
        cells = table.rows[case.name] = []
        for measure, best in measure_workload(upflow, suite, case, rounds).items():
            figures = "  ".join(f"{engine} {figure:9.3f}" for engine, figure in best.items())
            ours = best.pop(measure.ours)
            cells.append((min(best.values()) / ours, ours))
            print(f"{case.name:22} {measure.title:12} {figures}  ratio {cells[-1][0]:.2f}", flush=True)
        work[case.name] = Work.of(upflow, case)

    gflops, gb_per_s = (max(each.peak[rate] for each in work.values()) for rate in ("gflops", "gb_per_s"))
    table.shares = {row: work[row].share(cells[0][1], gflops, gb_per_s) for row, cells in table.rows.items()}
    met = table.report(BUILD / "bench", f"The limits are {gflops:.0f} GFLOP/s, and {gb_per_s:.0f} GB/s from memory.")
    panels = {column.title: [*table.ratios(column), table.mean(column)] for column in table.columns}
    caption = "The better peer, divided by Upflow. Beyond the dashed line, Upflow wins."
    (BUILD / f"bench/{name}.svg").write_text(chart.draw(caption, [*table.rows, "geometric mean"], panels))
    return met
