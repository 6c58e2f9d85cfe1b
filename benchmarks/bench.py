"""Run every script that defines `rows()`, and rewrite its rows in benchmarks/README.md.

A script that is left out, skipped or broken keeps the rows that it had. The table in
docs/results.md is then made from those rows, without the targets.

Usage: [DATA=FOLDER] python benchmarks/bench.py [SCRIPT ...]
"""

import importlib
import multiprocessing
import os
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cpuinfo import get_cpu_info
from ratios import Row, Skip

FOLDER = Path(__file__).parent
RECORD, MANUAL = FOLDER / "README.md", FOLDER.parent / "docs" / "results.md"
BEGIN, END = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"
COLUMNS = ["Script", "Work", "Baseline", "Target", "Measured", "Met", "Details", "Hardware"]


def processor() -> str:
    info = get_cpu_info()
    bf16 = {"avx512_bf16", "amx_bf16", "bf16"} & set(info.get("flags", ()))
    return f"{info['brand_raw']}, {os.cpu_count()} cores" + (", bf16" if bf16 else "")


def line(*cells: str) -> str:
    return f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |\n"


def measure(script: str) -> list[Row]:
    return list(importlib.import_module(script).rows())


def lines_of(script: str) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        rows = fresh.submit(measure, script).result()
    cpu = processor()
    return [
        line(
            f"`{script}`",
            row.work,
            row.baseline,
            row.target,
            f"**{row.measured:.3g}**",
            "yes" if row.met else "**no**",
            row.details,
            row.device or cpu,
        )
        for row in rows
    ]


def table(columns: list[str], lines: list[str]) -> str:
    return line(*columns) + "|---" * len(columns) + "|\n" + "".join(lines)


def rewrite(page: Path, text: str) -> None:
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    page.write_text(f"{before}{BEGIN}\n{text}\n{END}{rest.split(END)[1]}", "utf-8")


def for_the_manual(lines: list[str]) -> str:
    """Each figure beside its baseline, in three columns, and the hardware below them."""
    rows: list[str] = []
    scripts_on: dict[str, dict[str, None]] = {}
    for text in lines:
        cells = [cell.strip() for cell in text.split("|")[1:-1]]
        script, work, baseline, target, measured, met, details, hardware = cells
        if met != "skipped":
            unit = re.sub(r"^[≤≥] [\d.]+", "", target)
            against = f", against {baseline}" if baseline else ""
            rows.append(line(work, f"**{measured.strip('*')}{unit}**{against}", details))
            scripts_on.setdefault(hardware, {})[script] = None
    machines = (f"- {hardware}: {', '.join(names)}.\n" for hardware, names in scripts_on.items())
    figures = table(["Work", "Result", "Details"], rows)
    return f"{figures}\nThe hardware, and the scripts that ran on it:\n\n{''.join(machines)}"


def record(script: str, lines: list[str], scripts: list[str], replace: bool) -> None:
    stored = RECORD.read_text("utf-8").splitlines(True)
    by_script = {
        name: [old for old in stored if old.startswith(f"| `{name}` |")] for name in scripts
    }
    if replace or not by_script[script]:
        by_script[script] = lines
    lines = [text for own in by_script.values() for text in own]
    rewrite(RECORD, table(COLUMNS, lines))
    rewrite(MANUAL, for_the_manual(lines))


def main(only: list[str]) -> None:
    scripts = sorted(p.stem for p in FOLDER.glob("*.py") if "\ndef rows(" in p.read_text("utf-8"))
    if unknown := set(only) - set(scripts):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are: {', '.join(scripts)}")
    broken = []
    for script in only or scripts:
        print(f"{script} ...", file=sys.stderr)
        try:
            lines, ran = lines_of(script), True
        except Skip as reason:
            lines, ran = [line(f"`{script}`", "", "", "", "", "skipped", str(reason), "")], False
        except Exception:
            traceback.print_exc()
            broken.append(script)
            continue
        print(*lines, sep="", end="", flush=True)
        record(script, lines, scripts, replace=ran)
    if broken:
        sys.exit(f"failed: {', '.join(broken)}")


if __name__ == "__main__":
    main(sys.argv[1:])
