"""Damaged checkpoints, full disks and buckets."""

import errno
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import nwsil
from nwsil.__main__ import main as command
from nwsil.data.io import storage
from nwsil.main import main
from nwsil.runs import checkpoints, lock
from nwsil.training import run as training_run
from nwsil.training.decoding import Decoder
from tests.training import tiny

FIELDS = {"checkpoint_every": 6, "buckets": 1, "data__max_eval_sentences": 4, "score_test": False}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    config = tiny.config_file(
        folder, "translation", {"mle": "mle"}, mle__validate_every=6, **FIELDS
    )
    assert main([config, f"--workdir={folder / 'run'}"]) == 0
    return config, folder / "run"


class Bucket(MemoryFileSystem):
    """As Cloud Storage: whole objects by name, with no folders, appending or renaming."""

    protocol, root_marker = ("gs", "gcs"), ""

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("gs://").strip("/")

    def _open(self, path, mode="rb", **options):
        assert mode in ("rb", "wb")
        return super()._open(path, mode, **options)

    def mv(self, *arguments, **options):
        raise AssertionError("A bucket has no folders to make or move.")

    mkdir = makedirs = mv


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(Bucket, "store", {})
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.2)
    for name in Bucket.protocol:
        monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, name, Bucket)
    return storage.expand_home("gs://bucket/run")


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(finished, tmp_path, capsys):
    config, unbroken = finished
    run = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree((newest := run / "mle" / "checkpoints" / "12") / "state")
    assert main([config, f"--workdir={run}"]) == 0
    assert f"{newest} is damaged" in (errors := capsys.readouterr().err)
    assert "Going back to step 6" in errors
    tiny.assert_same_phase(run / "mle", unbroken / "mle")


def test_any_damage_to_any_file_of_a_checkpoint_is_noticed(finished, tmp_path):
    store = shutil.copytree(finished[1] / "mle" / "checkpoints", tmp_path / "store")
    rng = random.Random(0)
    for file in [*rng.sample(storage.files_in(store / "12"), 6), store / "12" / "checkpoint.json"]:
        content = file.read_bytes()
        flipped = bytearray(content or b"0")
        flipped[rng.choice([n for n, byte in enumerate(flipped) if byte > 32] or [0])] ^= 1
        file.write_bytes(rng.choice([flipped, content[: len(content) // 2] or flipped]))
        with checkpoints._newest(store) as found:
            assert found.place.name == "6", file
        file.write_bytes(content)
    for step in ("6", "12"):
        shutil.rmtree(store / step / "best")
    with pytest.raises(nwsil.InputError, match="None is left"):
        checkpoints.restore_best(store, {})


def test_a_full_disk_loses_nothing_that_was_saved(finished, tmp_path, monkeypatch, capsys):
    config, unbroken = finished
    store, flush = tmp_path / "mle" / "checkpoints", storage._flush

    def until_full(file):
        if (store / "6").exists() and "best" in file.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        flush(file)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "_flush", until_full)
        assert main([config, f"--workdir={tmp_path}"]) == 2
    assert "No space left on device. Free some space" in capsys.readouterr().err
    assert [path.name for path in store.iterdir()] == ["6"]
    assert main([config, f"--workdir={tmp_path}", "--config.profile=true"]) == 0
    tiny.assert_same_phase(tmp_path / "mle", unbroken / "mle")
    assert list(tmp_path.glob("mle/profile/plugins/profile/*/*.xplane.pb"))


def test_a_write_that_the_system_refuses_inside_orbax_is_one_message(tmp_path):
    arrays = {"x": np.random.default_rng(0).random(1 << 18)}
    checkpoint = checkpoints.Checkpoint(arrays, arrays, checkpoints.Progress(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(nwsil.InputError, match=r"Cannot write .*: File too large"):
            checkpoints.save(tmp_path, checkpoint, 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not checkpoints.exists(tmp_path)


def test_a_run_in_a_bucket_stops_resumes_and_is_used_from_there(
    finished, bucket, tmp_path, monkeypatch, capsys
):
    config, unbroken = finished
    with monkeypatch.context() as patch:  # During a validation, which must then be made up for.
        patch.setattr(Decoder, "__call__", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert main([config, f"--workdir={bucket}"]) == 143
    (bucket / "mle" / "checkpoints" / "8" / "state" / "cut").write_bytes(
        b"an upload that was killed"
    )
    assert main([config, f"--workdir={bucket}"]) == 0
    assert "Going back to step 6" in capsys.readouterr().err
    with storage.local_copy(bucket) as copy:
        tiny.assert_same_phase(copy / "mle", unbroken / "mle")
        assert sorted(path.name for path in copy.glob("mle/checkpoints/*")) == ["12", "6"]
        assert list(copy.glob("mle/tensorboard/events.out.tfevents.*")) and not list(
            copy.glob(".*")
        )

    first = json.loads((unbroken / "mle" / "val_outputs.json").read_text())[0]
    assert nwsil.load(f"{bucket}/mle").generate(first["input"]) == [first["text"]]
    assert command(["report", str(bucket), f"--out={bucket}/report.html"]) == 0
    capsys.readouterr()
    assert command(["compare", f"a={bucket}", f"b={unbroken}", "--json"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["systems"][1]["metrics"]["chrF"]["difference"]["p"] == 1
    )
    other = [f"--workdir={bucket}2", f"--config.init_from={bucket}", "--config.model.hidden_size=4"]
    assert main([config, *other]) == 2
    assert "does not fit this run" in capsys.readouterr().err


class HttpError(Exception):
    """As gcsfs's, it is no `OSError`."""


def fail_at(monkeypatch, first, last, error):
    """Makes the requests with those numbers fail, and returns the list of all requests."""
    requests, inside = [], threading.local()

    def failing(name, request):
        def call(self, path, *arguments, **options):
            if getattr(inside, "request", False):  # The mock's methods call each other.
                return request(self, path, *arguments, **options)
            requests.append((name, path))
            if first <= len(requests) <= last:
                raise error("503 Service Unavailable")
            inside.request = True
            try:
                return request(self, path, *arguments, **options)
            finally:
                inside.request = False

        return call

    for name in ("info", "ls", "cat_file", "open", "rm", "rm_file"):
        monkeypatch.setattr(Bucket, name, failing(name, getattr(Bucket, name)))
    return requests


def made_once(make):
    made = []

    def same(*arguments):
        made[:] = made or [make(*arguments)]
        return made[0]

    return same


def test_a_failed_request_anywhere_in_a_run_loses_nothing(finished, bucket, monkeypatch, capsys):
    config, unbroken = finished
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(
        lock.WorkdirLock, "_beat", lambda *_: None
    )  # So that requests have an order.
    # Some hundred runs would each load the same programs, and exhaust the process's memory maps.
    for name in ("make_phase", "Evaluator"):
        monkeypatch.setattr(f"nwsil.training.run.{name}", made_once(getattr(training_run, name)))
    earlier = [
        x for x in storage.files_in(unbroken) if not {"12", ".lock", "results.json"} & {*x.parts}
    ]

    def resume(first, last, error=HttpError):
        Bucket.store.clear()
        for file in earlier:
            (bucket / file.relative_to(unbroken).as_posix()).write_bytes(file.read_bytes())
        with monkeypatch.context() as patch:
            requests = fail_at(patch, first, last, error)
            return main([config, f"--workdir={bucket}"]), requests

    status, requests = resume(0, 0)
    writes = [n for n, (name, path) in enumerate(requests) if "checkpoints/12" in path]
    assert status == 0 and len(writes) < 50
    for number in range(1, len(requests) + 1):
        capsys.readouterr()
        lasting = number % 3 == 0
        status, _ = resume(
            number, 10**6 if lasting else number, OSError if number % 2 else HttpError
        )
        errors = capsys.readouterr().err
        assert status == 0 or "503 Service Unavailable" in errors.splitlines()[-1], errors
        assert "damaged" not in errors
        with checkpoints._opened(bucket / "mle" / "checkpoints" / "6", False) as found:
            assert found.progress.step == 6
        assert status == 0 or main([config, f"--workdir={bucket}"]) == 0
        with storage.local_copy(bucket / "mle") as copy:
            tiny.assert_same_phase(copy, unbroken / "mle")


def test_a_sound_later_checkpoint_is_never_deleted(finished, tmp_path):
    store = shutil.copytree(finished[1] / "mle" / "checkpoints", tmp_path / "store")
    early = checkpoints.Checkpoint({"x": np.ones(1)}, {"x": np.ones(1)}, checkpoints.Progress(2))
    with pytest.raises(nwsil.InputError, match="sound checkpoint of step 12"):
        checkpoints.save(store, early, 0)
    assert checkpoints._steps(store) == [12, 6]


def test_a_signal_does_not_wait_for_the_compiler():
    """JAX joins its compiler's thread at exit. This stand-in would never end."""
    code = (
        "import atexit, signal, threading, nwsil.main as m\n"
        "atexit.register(threading.Event().wait)\n"
        "m.Preemption._watch = lambda *_: None\n"
        "m._train = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        "raise SystemExit(m.main(['--config=x'], owns_process=True))"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 143


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(bucket):
    first, second = lock.WorkdirLock(bucket), lock.WorkdirLock(bucket)
    first.acquire()
    with pytest.raises(nwsil.InputError, match="Another run is using gs://bucket/run"):
        second.acquire()
    first._released.set()  # As if killed: the beats stop, and the file stays.
    first._beating.join()
    second.acquire()
    second.release()
    assert not Bucket.store


def test_every_changed_field_is_named(finished, capsys):
    config, run = finished
    changes = ["--config.seed=3", "--config.transport.beta=0.3", "--config.mle.micro_batches=2"]
    changes += ["--config.precision=bfloat16"]  # Like micro-batches, it is free to change.
    assert main([config, f"--workdir={run}", *changes]) == 2
    assert (
        ": config.seed was 0 and is now 3; config.transport.beta was 0.6 and is now 0.3. "
    ) in capsys.readouterr().err
