"""Runs each notebook in a process of its own, forked from one that has the libraries loaded.

Starting `nbdev-test` for each would spend more time on imports than on the notebooks.
"""

import gc
import multiprocessing
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("nbdev.test", "nbdev.showdoc", "matplotlib_inline.backend_inline", "ipywidgets"),
        *("sklearn.ensemble", "sklearn.neural_network", "torch._dynamo", "accelerate", "openai"),
        *("transformers.modeling_utils", "vqa_cf.api.debias", "vqa_cf.api.train"),
    ]
)


def _run(notebook, flags, environment, log):
    from nbdev.test import test_nb

    gc.freeze()  # or each collection would walk, and so copy, all that was preloaded
    gc.set_threshold(100_000)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 2)
    passed, seconds = test_nb(notebook, ["notest", "slow"], flags)
    sys.exit(not (passed and seconds))  # a notebook that is skipped passes, in no time


def run_notebook(notebook, *flags):
    """Raise an `AssertionError` with the traceback unless every cell runs."""
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        process = _context.Process(target=_run, args=(notebook, list(flags), dict(os.environ), log))
        process.start()
        process.join()
        assert process.exitcode == 0, log.read_text()
