"""Time each workload beside its peers, each contender in a process of its own."""

import argparse

from benchmarks.command import duration, fresh_process, is_installed, read_options, write_report
from benchmarks.suite import WORKLOADS, measure_by_name

ROW = "  {:<18} {:>12} {:>8} {:>9} {:>10}  {}"


def run_workload(name: str, options: argparse.Namespace) -> list[dict]:
    workload = WORKLOADS[name]
    print(f"\n{name}: {workload.description}")
    print(ROW.format("", f"a {workload.unit}", "÷ ours", "compile", "peak", "agreement"))
    rows: list[dict] = []
    for index, contender in enumerate(workload.contenders[: 1 if options.no_peers else None]):
        row = {"workload": name, "contender": contender.name}
        rows.append(row)
        if not is_installed(contender.module):
            row["skipped"] = "not installed"
            print(f"  {contender.name:<18} skipped: not installed")
            if index == 0:
                break
            continue
        with fresh_process() as process:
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
            duration(row["seconds_per_unit"]),
            f"{row['ratio']:,.1f}",
            f"{row['first_call_extra_seconds']:.1f} s",
            f"{row['peak_bytes'] / 1e6:,.0f} MB",
            row["agreement"],
        )
        print(line, flush=True)
    return rows


def main() -> None:
    options = read_options("python -m benchmarks", __doc__, WORKLOADS, seconds=2)
    rows = [row for name in options.names for row in run_workload(name, options)]
    print("\nJAX ran on:", *{row["device"] for row in rows if "device" in row})
    write_report(options, rows)


if __name__ == "__main__":
    main()
