"""All of compare.py's measures in one pass, as the table and the chart of docs/performance.md."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import chart
import compare
from check_cases import check
from command_line import Upflow

ENGINES = ("upflow", *compare.PEERS)


@dataclass(frozen=True)
class Measure:
    title: str
    field: str
    unit: str
    least_mean: float
    least_each: float


LATENCY = Measure("Latency", "median_ms", "ms", 1.2, 0.95)
WARM = Measure("Warm start", "first_result_ms", "ms", 2.5, 1.2)
COLD = Measure("Cold start", "first_result_ms", "ms", 0.25, 0.1)
MEMORY = Measure("Peak memory", "peak_rss_mb", "MB", 1.2, 0.95)
MEASURES = (LATENCY, WARM, COLD, MEMORY)


@dataclass
class Result:
    best: dict[Measure, dict[str, float]]  # By engine.
    flops: float
    bytes: float  # That kernels read and write.
    peak: dict[str, float]

    def ratio(self, measure: Measure) -> float:
        return min(self.best[measure][peer] for peer in compare.PEERS) / self.best[measure]["upflow"]

    def cell(self, measure: Measure) -> str:
        figure = self.best[measure]["upflow"]
        return f"{self.ratio(measure):.2f} ({figure:.{1 if figure < 100 else 0}f} {measure.unit})"

    def share_of_peak(self, gflops: float, gb_per_s: float) -> str:
        """Of arithmetic, unless the kernels do less than one operation for each byte."""
        nanoseconds = self.best[LATENCY]["upflow"] * 1e6
        if self.flops < self.bytes:
            return f"{self.bytes / nanoseconds / gb_per_s:.0%} of memory's speed"
        return f"{self.flops / nanoseconds / gflops:.0%}"


def measure_workload(upflow: Upflow, case: Path, rounds: int) -> Result:
    if fault := check(str(upflow.path), case, ["--device", "cpu"], scaled=True):
        raise AssertionError(f"{case.name}: {fault}")
    samples: dict[tuple[str, bool], list[dict[str, float]]] = {}
    for _ in range(rounds):
        for engine in ENGINES:
            with tempfile.TemporaryDirectory() as cache:
                for is_cold, seconds in ((True, 0.0), (False, 0.7)):
                    sample = compare.sample(engine, str(upflow.path), case, cache, seconds)
                    samples.setdefault((engine, is_cold), []).append(sample)
    best = {
        measure: {engine: min(each[measure.field] for each in samples[engine, measure is COLD]) for engine in ENGINES}
        for measure in MEASURES
    }
    flags = ("--inputs", case / "test_data_set_0", "--device", "cpu", "--threads", compare.THREADS, "--seconds", 0)
    profile = upflow.json("profile", case / "model.onnx", *flags)
    flops, moved = (
        sum(row[rate] * row["duration_us"] * 1e3 for row in profile["groups"]) for rate in ("gflops", "gb_per_s")
    )
    return Result(best, flops, moved, profile["host_peak"])


def report(upflow: Upflow, cases: list[Path], rounds: int, folder: Path) -> bool:
    """Writes performance.md and performance.svg into `folder`, and says whether every target is met."""
    results = {}
    for case in cases:
        results[case.name] = result = measure_workload(upflow, case, rounds)
        for measure, best in result.best.items():
            figures = "  ".join(f"{engine} {figure:8.2f}" for engine, figure in best.items())
            print(f"{case.name:16} {measure.title:12} {figures}  ratio {result.ratio(measure):.2f}", flush=True)

    ratios = {measure: [result.ratio(measure) for result in results.values()] for measure in MEASURES}
    means = {measure: statistics.geometric_mean(each) for measure, each in ratios.items()}
    gflops, gb_per_s = (max(result.peak[rate] for result in results.values()) for rate in ("gflops", "gb_per_s"))
    rows = [
        ["Workload", *(measure.title for measure in MEASURES), "Share of peak"],
        ["---"] * (len(MEASURES) + 2),
        *(
            [f"`{name}`", *map(each.cell, MEASURES), each.share_of_peak(gflops, gb_per_s)]
            for name, each in results.items()
        ),
        ["Geometric mean", *(f"{mean:.2f}" for mean in means.values()), ""],
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    table += f"\nThe peak on {compare.THREADS} threads is {gflops:.0f} GFLOP/s, and {gb_per_s:.0f} GB/s from memory.\n"
    panels = {measure.title: [*ratios[measure], means[measure]] for measure in MEASURES}
    caption = "The better of ONNX Runtime and OpenVINO, divided by Upflow. Beyond the dashed line, Upflow wins."
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "performance.md").write_text(table)
    (folder / "performance.svg").write_text(chart.draw(caption, [*results, "geometric mean"], panels))
    print(f"\n{table}\nThis table and its chart are in {folder}")

    missed = [each for each in MEASURES if means[each] < each.least_mean or min(ratios[each]) < each.least_each]
    for measure in missed:
        print(f"{measure.title}: MISSED a mean of {measure.least_mean} with none under {measure.least_each}")
    return not missed
