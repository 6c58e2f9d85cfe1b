"""Two CPU processes on loopback, against one."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import launched
import psutil
import pytest
import torch
from diskcache import Cache
from jobs import commands, contents, make_inputs, run
from safetensors.torch import load_file

VQA_CF = ("--no_python", Path(sys.executable).with_name("vqa-cf"))
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device"),
    pytest.mark.usefixtures("one_cpu_thread"),  # the same arithmetic as the launched processes
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def launch(*arguments, port=None, **environment):
    options = [
        "--multi_gpu",
        "--num_processes",
        2,
        "--same_network",
        "--main_process_ip",
        "127.0.0.1",
    ]
    command = ["-m", "accelerate.commands.launch", *options, "--main_process_port"]
    local = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, *map(str, [*command, port or free_port(), *arguments])],
        env=os.environ | local | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()  # it ends its own processes


def finish(launcher):
    out, err = launcher.communicate(timeout=900)
    assert launcher.returncode == 0, err
    return out, err


def test_two_processes_do_the_work_of_one(tmp_path, monkeypatch):
    inputs, one, two = make_inputs(tmp_path / "inputs"), tmp_path / "one", tmp_path / "two"
    with launch(launched.__file__, inputs, two) as launcher:
        out, err = finish(launcher)
    first, second = both = [json.loads((two / f"{rank}.json").read_text()) for rank in (0, 1)]

    for own, computed in zip(both, (["a", "aa", "aaaaa"], ["aaa", "aaaa"]), strict=True):
        assert [call["vectors"] for call in own["encoded"]] == [[1, 2, 3, 2, 4, 5]] * 2
        assert [call["computed"] for call in own["encoded"]] == [computed, []]

    assert all("the processes differ" in own["other texts"] for own in both)
    assert [own["full disk"] for own in both] == ["InputError: no room", "OSError: no room"]
    assert [own["bug"] for own in both] == ["KeyError: 'slip'", "RuntimeError: KeyError('slip')"]
    assert first["refused"] == second["refused"] == 2 and err.count("error: an LLM") == 1

    assert first["line"] == second["line"]
    assert first["line"] == pytest.approx(launched.fit_line(0, launched.Rows()), abs=1e-5)
    assert second["rows"] and sorted(first["rows"] + second["rows"]) == sorted([*range(11)] * 2)

    assert first["status"] == [0] * 5 and not any(second["status"])
    pictures = [name for own in both for name in own["written"] if name.endswith(".png")]
    assert sorted(pictures) == sorted(map(str, two.rglob("*.png"))) and len(pictures) == 14
    assert {Path(name).suffix for name in second["written"] if str(two) in name} == {".png"}
    assert [out.count(text) for text in ("Report:", "Trained on", "Stored the")] == [3, 1, 1]
    assert err.count("Epoch 1 of") == 2

    monkeypatch.setenv("VQA_CF_PARTS", "2")
    for name in launched.SHARED:
        assert run(*commands(inputs)[name], one / name) == 0
    for name in ("inpaint", "train", "choices", "convert"):
        assert contents(two / name) == contents(one / name)
    for path in one.glob("train-inpainter/*.safetensors"):
        shared = load_file(two / path.relative_to(one))
        torch.testing.assert_close(shared, load_file(path), atol=1e-4, rtol=0)
    assert json.loads((two / "train/run.json").read_text())["processes"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("command", ["debias", "train"])
def test_two_machines_with_their_own_caches(models, cli, tmp_path, command):
    inputs, port = make_inputs(tmp_path / "inputs"), free_port()
    scenes, planted = (inputs / name / "questions.jsonl" for name in ("scenes", "planted"))
    arguments = {
        "debias": [scenes, "--entailment-model", models["nli"], "--min-confidence", "0.1"],
        "train": [planted, "--epochs", "2"],
    }[command]
    arguments = [command, *arguments, "--text-model", models["bert"]]
    arguments += ["--image-model", models["siglip"], "--out"]

    def machine(rank):
        where = ("--num_machines", 2, "--machine_rank", rank)
        cache = {"VQA_CF_CACHE": str(tmp_path / f"cache{rank}")}
        return launch(*where, *VQA_CF, *arguments, tmp_path / "two", port=port, **cache)

    with machine(0) as first, machine(1) as second:
        said = [finish(launcher)[0] for launcher in (first, second)]
    assert "Report:" in said[0] and not said[1]
    assert cli(*arguments, tmp_path / "one").code == 0
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    with Cache(tmp_path / "cache0") as first, Cache(tmp_path / "cache1") as second:
        assert set(first) == set(second) and len(second) > 30


@pytest.mark.slow
def test_a_killed_process_stops_the_other_and_one_can_finish_the_run(cli, tmp_path):
    planted, out = make_inputs(tmp_path / "inputs") / "planted/questions.jsonl", tmp_path / "out"
    arguments = ["train", planted, "--fast", "--epochs", 30, "--out"]
    with launch(*VQA_CF, *arguments, out) as launcher:
        while not (out / "progress.safetensors").exists():
            assert launcher.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(launcher.pid).children()
        workers[-1].send_signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            launcher.communicate(timeout=120)
        assert launcher.returncode and not any(worker.is_running() for worker in workers)
    assert not (out / "run.json").exists()
    assert "Resuming" in cli(*arguments, out).err and cli(*arguments, tmp_path / "one").code == 0
    assert contents(out) == contents(tmp_path / "one")
