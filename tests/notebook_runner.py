"""Runs each notebook in a process of its own, forked from one that has the libraries loaded.

Starting `nbdev-test` for each would spend more time on imports than on the notebooks.
"""

import gc
import multiprocessing
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

_LIBRARIES = (
    *("nbdev.test", "nbdev.showdoc", "matplotlib_inline.backend_inline", "ipywidgets"),
    *("sklearn.ensemble", "sklearn.neural_network", "torch._dynamo", "accelerate", "openai"),
    *("transformers.modeling_utils", "vqa_cf.api.debias", "vqa_cf.api.train"),
)
_fork = multiprocessing.get_context("fork")


@cache
def fork_server():
    """A connection to a copy of this process as it is now, so call this before any test runs.

    multiprocessing's own fork server would import every library a second time.
    """
    for name in _LIBRARIES:
        import_module(name)
    gc.freeze()  # or each collection would walk, and so copy, all that was loaded
    ours, theirs = multiprocessing.Pipe()
    if os.fork():
        theirs.close()
        return ours
    try:
        ours.close()
        while True:  # until the tests end, and close the pipe
            (child := _fork.Process(target=_run, args=theirs.recv())).start()
            child.join()
            theirs.send(child.exitcode)
    finally:
        os._exit(0)


def _run(notebook, flags, environment, log):
    from nbdev.test import test_nb

    os.environ.clear()
    os.environ.update(environment)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 2)
    passed, seconds = test_nb(notebook, ["notest", "slow"], flags)
    sys.exit(not (passed and seconds))  # a notebook that is skipped passes, in no time


def run_notebook(notebook, *flags):
    """Raise an `AssertionError` with the traceback unless every cell runs."""
    with TemporaryDirectory() as scratch:
        (log := Path(scratch, "log")).touch()
        fork_server().send((notebook, list(flags), dict(os.environ), log))
        assert fork_server().recv() == 0, log.read_text()
