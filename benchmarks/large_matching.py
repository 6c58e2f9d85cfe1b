"""`large_repair.py` for `--strategy matching`."""

from large_repair import compare


def rows():
    yield from compare("matching", "`--strategy matching`")
