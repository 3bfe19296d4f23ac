"""Time each workload beside its peers, each contender in a process of its own."""

import argparse
import importlib.util
import json
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

from benchmarks.suite import WORKLOADS, measure_by_name

ROW = "  {:<18} {:>12} {:>8} {:>9} {:>10}  {}"


def _duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    sizes = ("s", 1), ("ms", 1e-3), ("µs", 1e-6)
    unit, size = next((pair for pair in sizes if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:g} {unit}"


def run_workload(name: str, options: argparse.Namespace) -> list[dict]:
    workload = WORKLOADS[name]
    print(f"\n{name}: {workload.description}")
    print(ROW.format("", f"a {workload.unit}", "÷ ours", "compile", "peak", "agreement"))
    rows: list[dict] = []
    for index, contender in enumerate(workload.contenders[: 1 if options.no_peers else None]):
        row = {"workload": name, "contender": contender.name}
        rows.append(row)
        if importlib.util.find_spec(contender.module.partition(".")[0]) is None:
            row["skipped"] = "not installed"
            print(f"  {contender.name:<18} skipped: not installed")
            if index == 0:
                break
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row |= process.submit(
                measure_by_name, name, index, options.scale, options.seconds
            ).result()
        answer = row.pop("answer")
        if index == 0:
            our_answer = answer
        row["ratio"] = row["seconds_per_unit"] / rows[0]["seconds_per_unit"]
        row["agreement"] = workload.agreement(our_answer, answer) if index else ""
        line = ROW.format(
            contender.name,
            _duration(row["seconds_per_unit"]),
            f"{row['ratio']:,.1f}",
            f"{row['first_call_extra_seconds']:.1f} s",
            f"{(row['peak_device_bytes'] or row['peak_host_bytes']) / 1e6:,.0f} MB",
            row["agreement"],
        )
        print(line, flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--scale", type=float, default=1, help="multiply every batch size by this")
    parser.add_argument("--seconds", type=float, default=2, help="repeat each timing this long")
    parser.add_argument("--no-peers", action="store_true", help="time this library alone")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    # These pin OpenBLAS to slower kernels, which would handicap the NumPy peers.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)
    setting = {"jax": jax.__version__, "python": platform.python_version(), "scale": options.scale}
    print(", ".join(f"{name} {value}" for name, value in setting.items()))
    rows = [row for name in options.workloads or WORKLOADS for row in run_workload(name, options)]
    print("\nJAX ran on:", *{row["device"] for row in rows if "device" in row})
    if options.json:
        options.json.write_text(json.dumps({**setting, "results": rows}, indent=1))


if __name__ == "__main__":
    main()
