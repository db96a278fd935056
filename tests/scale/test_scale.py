import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from affectscope import Conversation, Turn, load_reader
from affectscope.core.errors import AffectscopeWarning, ConfigError, InputError, WorkerError
from affectscope.core.reading import MAX_TEXT_LENGTH, Context, Evidence, Part, Pattern, Reading
from affectscope.inputs import Log
from affectscope.scale import processes, worker
from affectscope.scale.cluster import ray_reader
from affectscope.scale.processes import process_reader
from affectscope.scale.settings import packed_for_travel, unpacked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers in /proc")

OWN_RULES = "version: 1\n[words]\nborked: valence -0.6\n"


def texts(count):
    return [f"Build {n} is borked, and I am so sorry. " + "It is late. " * 40 for n in range(count)]


def descendants(pid, named=""):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in listing.read_text().split():
                found += [int(child)] * (named in Path(f"/proc/{child}/cmdline").read_text())
                found += descendants(child, named)
        except OSError:  # it has just ended
            continue
    return found


def workers_of(pid):
    return descendants(pid, "affectscope.scale.worker")


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_packing_keeps_every_field_and_type():
    part = Reading("r", "f", {"valence": 0.1}, [Pattern("P", 0.5, 0, 1)], unscored="empty")
    evidence = [Evidence(0, 1, "valence", 0.1, "r", "word")]
    whole = Reading("r", "f", evidence=evidence, sentences=[Part(0, 1, part)], emotion="joy")
    whole.tokens = [Part(1, 2, part)]
    assert repr(worker.unpack_reading(worker.pack_reading(whole))) == repr(whole)
    context, turn = Context((Turn("Hi", "user"),), "Be kind."), Turn("Hello.", "assistant")
    assert list(worker.unpack_run(worker.pack_run(context, [turn]), 4)) == [(turn, context)]


def test_workers_equal_one_process(examples, monkeypatch):
    monkeypatch.setattr(processes._Processes, "batch_characters", 1000)
    talks = [Conversation([]), *itertools.islice(Log([examples / "support-chats.jsonl"]), 20)]
    alone = load_reader(sentences=True, fine=True)
    with process_reader(2, sentences=True, fine=True) as reader:
        assert (reader.name, reader.fingerprint) == (alone.name, alone.fingerprint)
        stream = reader.read_conversations(talks)
        first = next(stream)
        assert reader.read("I hate it", role="user") == alone.read("I hate it", role="user")
        assert [first, *stream] == list(alone.read_conversations(talks))
    assert not workers_of(os.getpid())


def test_an_endless_input_is_drawn_only_a_little_ahead():
    drawn = itertools.count()
    with process_reader(2, "rules") as reader:
        next(reader.read_many("Fine. " * 100 for _ in drawn))
    assert next(drawn) < 1000


def test_a_killed_worker_loses_no_turn(rules):
    given = texts(1200)
    with process_reader(2, "rules") as reader:
        stream = reader.read_many(given)
        first = next(stream)
        os.kill(workers_of(os.getpid())[0], signal.SIGKILL)
        with pytest.warns(AffectscopeWarning, match="A worker died"):
            assert [first, *stream] == list(rules.read_many(given))


def test_a_worker_that_keeps_dying_is_an_error(monkeypatch):
    monkeypatch.setattr(processes, "_COMMAND", [sys.executable, "-c", "pass"])
    with (
        pytest.warns(AffectscopeWarning),
        pytest.raises(WorkerError, match="died twice"),
        process_reader(1, "rules"),
    ):
        pass


def test_workers_with_different_readers_are_refused(write):
    own = write("own.rules", OWN_RULES)
    with process_reader(1, "rules", rules=own) as reader:
        own.write_text(OWN_RULES.replace("0.6", "0.9"))
        os.kill(workers_of(os.getpid())[0], signal.SIGKILL)
        with pytest.warns(AffectscopeWarning), pytest.raises(WorkerError, match="different"):
            reader.read("It is borked.")


def test_a_mistake_comes_after_the_readings_before_it():
    with process_reader(2, "rules") as reader:
        stream = reader.read_many(["Good.", "a" * (MAX_TEXT_LENGTH + 1)])
        assert next(stream).dimensions["valence"] > 0
        with pytest.raises(InputError):
            next(stream)


@pytest.mark.parametrize(("command", "file"), [("score", "reviews.csv"), ("arc", "story.txt")])
def test_commands_print_the_same(run, examples, command, file):
    arguments = [command, examples / file, "--reader", "rules", "--json"]
    alone = run(*arguments)
    assert alone.lines
    assert run(*arguments, "--workers", 2) == alone


def test_mistakes_are_one_line(run, examples, write):
    score = ["score", examples / "reviews.csv", "--reader", "rules"]
    bad = ["--rules", write("bad.rules", "version: 1\n[words]\nborked: flavour 1\n")]
    assert run(*score, *bad, "--workers", 2).error == run(*score, *bad).error
    assert "Save it as a file" in run(*score, "--rules", "-", "--workers", 2).error
    assert "from 1 to 256" in run(*score, "--workers", 999).error
    assert "HOST:PORT" in run(*score, "--ray", "nonsense").error
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert "No Ray cluster answers" in run(*score, "--ray", address).error


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9), (None, 0)]
)
def test_stopping_is_quiet_and_leaves_no_worker(write, stop, code):
    log = write("log.jsonl", [{"text": text} for text in texts(2000)])
    command = [sys.executable, "-m", "affectscope", "score", log, "--reader=rules", "--workers=2"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        parent.stdout.readline()
        workers = workers_of(parent.pid)
        if stop:
            os.killpg(parent.pid, stop)
        else:
            parent.stdout.close()
            parent.stdout = None
        assert (parent.communicate(timeout=60)[1], parent.returncode) == (b"", code)
    assert len(workers) == 2
    for _ in range(600):
        time.sleep(0.05 * any(map(is_running, workers)))
    assert not any(map(is_running, workers))


def test_files_travel_and_missing_folders_are_refused(write, tmp_path):
    bad, folder = write("bad.rules", "nonsense"), tmp_path / "model"
    folder.mkdir()
    with_file = pickle.dumps(packed_for_travel({"name": "rules", "rules": [bad]}))
    with_folder = packed_for_travel({"classifier": folder})
    bad.unlink()
    folder.rmdir()
    with pytest.raises(ConfigError, match=f"^{bad}"), unpacked(pickle.loads(with_file)) as settings:
        load_reader(**settings)
    with pytest.raises(ConfigError, match="on every machine"), unpacked(with_folder):
        pass


def test_gpus_go_to_readers_that_can_use_them():
    from affectscope.scale.ray_data import share_out

    cluster = {"CPU": 16.0, "GPU": 2.0}
    assert share_out({"name": "text"}, cluster, None) == (16, 0)
    assert share_out({"name": ["lens"]}, cluster, None) == (2, 1)
    assert share_out({"name": "rules", "probe": ["p"]}, cluster, 5) == (5, 0.33)
    assert share_out({"name": "lens", "device": "cpu"}, cluster, None) == (16, 0)
    assert share_out({"name": "lens"}, {"CPU": 4.0}, None) == (4, 0)
    with pytest.raises(ConfigError, match="16 CPUs"):
        share_out({}, cluster, 17)


def test_ray_equals_one_process_though_a_worker_is_killed(write):
    import ray

    own, given = write("own.rules", OWN_RULES), texts(4500)
    alone = load_reader("rules", rules=own)
    with ray_reader("local", "rules", workers=2, rules=own) as reader:
        own.unlink()  # as on another machine
        assert (reader.name, reader.fingerprint) == (alone.name, alone.fingerprint)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        assert not descendants(os.getpid(), "dashboard/dashboard.py")
        stream = reader.read_many(given)
        first = next(stream)
        os.kill(descendants(os.getpid(), "ray::MapWorker")[0], signal.SIGKILL)
        assert [first, *stream] == list(alone.read_many(given))
    assert not ray.is_initialized()
