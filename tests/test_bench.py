import shutil
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PAGE = "Above\n<!-- make bench: begin -->\n{}<!-- make bench: end -->\nBelow\n"
SCRIPTS = {
    "missed": "yield Row('a|b', 'c', 2.5, unit='x', at_most=2)",
    "needy": "yield public('absent')",
    "broken": "yield 1 / 0",
    "left_out": "yield 1 / 0",
}


def test_only_the_rows_that_ran_are_replaced(tmp_path):
    for name in ("benchmarks", "docs"):
        (tmp_path / name).mkdir()
    for name in ("bench.py", "ratios.py"):
        shutil.copy(BENCHMARKS / name, tmp_path / "benchmarks")
    for name, body in SCRIPTS.items():
        script = f"from ratios import Row, public\ndef rows():\n    {body}\n"
        (tmp_path / f"benchmarks/{name}.py").write_text(script)
    page, manual = tmp_path / "benchmarks/README.md", tmp_path / "docs/results.md"
    old = "| `{}` | old |  | ≤ 4 GiB | **3** | yes | why | a CPU |\n"
    page.write_text(PAGE.format("".join(map(old.format, [*SCRIPTS, "deleted"]))), "utf-8")
    manual.write_text(PAGE.format("stale\n"))

    command = [sys.executable, tmp_path / "benchmarks/bench.py", "broken", "missed", "needy"]
    result = subprocess.run(command, capture_output=True, text=True)
    lines = page.read_text("utf-8").splitlines()
    assert result.returncode == 1 and result.stderr.endswith("failed: broken\n")
    assert "needs `DATA=`" in result.stdout and (lines[0], lines[-1]) == ("Above", "Below")
    assert [row.split("`")[1] for row in lines if "| old |" in row] == [
        "broken",
        "left_out",
        "needy",
    ]
    assert any("| a&#124;b | c | ≤ 2x | **2.5** | **no** |" in row for row in lines)

    text = manual.read_text("utf-8")
    assert "| a&#124;b | **2.5x**, against c |" in text and "| old | **3 GiB** | why |" in text
    assert "- a CPU: `broken`, `left_out`, `needy`." in text
    assert "≤" not in text and "stale" not in text and text.endswith("Below\n")
