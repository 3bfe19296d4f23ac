"""Time every feature through every interface, beside its fastest peer."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from benchmarks.command import duration, fresh_process, is_installed, read_options, write_report
from benchmarks.matrix.cells import FEATURES, Cell, measure_cell
from benchmarks.matrix.feature import Feature, Peer
from benchmarks.matrix.interfaces import INTERFACES
from benchmarks.workload import largest_gap

DTYPES = "float32", "float64"
HEADINGS = "Feature", "Size", "Fastest peer", *INTERFACES, "Compile", "Peak", "Agreement"
_TIMED_IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def import_seconds(module: str) -> float:
    command = [sys.executable, "-c", _TIMED_IMPORT.format(module)]
    return min(float(subprocess.check_output(command)) for _ in range(3))


def _measure(process: Executor, cell: Cell, options: argparse.Namespace) -> dict:
    figures = process.submit(measure_cell, cell, options.scale, options.seconds).result()
    return cell._asdict() | figures


def _peer_cells(feature: str, size: int, peer: Peer) -> list[Cell]:
    ways = ["plain", "jit", "vmap", "grad"] if peer.in_jax else ["plain"]
    dtypes = DTYPES if peer.float32 else DTYPES[1:]
    return [Cell(feature, size, dtype, way, peer.name) for dtype in dtypes for way in ways]


def measure_row(feature: Feature, size: int, options: argparse.Namespace) -> Iterator[dict]:
    """Ours each in a fresh process, for their compile times and memory."""
    for dtype in DTYPES:
        for interface in INTERFACES:
            if feature.differentiable or interface != "grad":
                with fresh_process() as process:
                    yield _measure(process, Cell(feature.name, size, dtype, interface), options)
    with fresh_process() as process:
        for peer in () if options.no_peers else feature.peers:
            if size < peer.sizes and is_installed(peer.module):
                for cell in _peer_cells(feature.name, size, peer):
                    yield _measure(process, cell, options)


def fastest_rival(ours: dict, peers: list[dict]) -> dict | None:
    """A peer may use a wider dtype than ours, and a loop. Only `grad` asks for a derivative."""
    peers = [p for p in peers if p["dtype"] in (ours["dtype"], "float64")]
    peers = [p for p in peers if not np.isnan(p["answer"]).all()]
    same = [p for p in peers if p["interface"] == ours["interface"].replace("sweep", "vmap")]
    if ours["interface"] != "grad" or not same:
        same += [p for p in peers if p["interface"] == "plain"]
    return min(same, key=lambda peer: peer["seconds_per_unit"], default=None)


def _entry(ours: dict, peers: list[dict]) -> str:
    if (rival := fastest_rival(ours, peers)) is None:
        return duration(ours["seconds_per_unit"])
    ratio = rival["seconds_per_unit"] / ours["seconds_per_unit"]
    text = f"{ratio:.2g}" if ratio < 10 else f"{ratio:,.0f}"
    return f"**{text}**" if float(f"{ratio:.2g}") < 2 else text


def table_row(feature: Feature, size: int, cells: list[dict]) -> list[str]:
    ours, peers = [c for c in cells if not c["peer"]], [c for c in cells if c["peer"]]
    plain = [cell for cell in ours if cell["interface"] == "plain"]
    rivals = [fastest_rival(cell, peers) for cell in plain]
    fastest = agreement = ""
    if rivals[-1] is not None:
        fastest = f"{rivals[-1]['peer']}, {duration(rivals[-1]['seconds_per_unit'])}"
        gaps = (largest_gap(a["answer"], b["answer"]) for a, b in zip(plain, rivals, strict=True))
        agreement = " / ".join(f"{gap:.0e}" for gap in gaps) if feature.comparable else ""
    return [
        f"`{feature.name}`: {feature.inputs}" if size == 0 else "",
        " × ".join(f"{length:,}" for length in feature.sizes[size]),
        fastest,
        *(" / ".join(_entry(c, peers) for c in ours if c["interface"] == i) for i in INTERFACES),
        f"{max(cell['first_call_extra_seconds'] for cell in ours):.1f} s",
        f"{max(cell['peak_bytes'] for cell in ours) / 1e6:,.0f} MB",
        agreement,
    ]


def main() -> None:
    options = read_options("python -m benchmarks.matrix", __doc__, FEATURES, seconds=0.25)
    for module in "jax", "jaxopt_models", "mimic_jax":
        print(f"import {module}: {duration(import_seconds(module))}")
    print(f"\n| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    results = []
    for feature in map(FEATURES.get, options.names):
        for size in range(3) if is_installed(feature.module) else ():
            cells = list(measure_row(feature, size, options))
            print(f"| {' | '.join(table_row(feature, size, cells))} |", flush=True)
            for cell in cells:
                cell["unanswered"] = float(np.isnan(cell.pop("answer")).mean())
            results += cells
            write_report(options, results)


if __name__ == "__main__":
    main()
