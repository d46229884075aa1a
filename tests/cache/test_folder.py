"""The folder survives kills, damage and company, and touches nothing but its own entries."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polars_mvn as mvn
from polars_mvn.cache import folder
from tests.support import assert_same_fit, sample

KILLED = """
import os, signal, sys
import polars_mvn as mvn
from polars_mvn.cache import folder, runners

runners.JOB_FILES, write, calls = 1, folder.write_entry, []

def dying(file, *arguments):
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(write(file, *arguments))

folder.write_entry = dying
mvn.fit(sys.argv[1], cache=sys.argv[2])
"""


def stored(lake):
    return b"".join(entry.read_bytes() for entry in lake.entries())


def test_a_killed_run_resumes_and_its_draft_is_removed_in_time(lake):
    lake.fill(5)
    run = subprocess.run([sys.executable, "-c", KILLED, lake.path, lake.cache])
    assert run.returncode == -signal.SIGKILL
    assert len(lake.check()) == 2
    (draft,) = lake.entries("*.draft")
    os.utime(draft, (0, 0))
    lake.put(9, sample(9, [3], 2))
    lake.check()
    assert not draft.exists()


def test_a_bad_file_does_not_lose_the_work_done(lake):
    lake.fill(2)
    (lake.path / "9.parquet").write_bytes(b"PAR1")
    with pytest.raises(mvn.ReadError, match=r"9\.parquet"):
        lake.fit()
    (lake.path / "9.parquet").unlink()
    assert lake.check() == ["0"]


def test_damage_anywhere_is_repaired(lake):
    files, rng = lake.fill(4), np.random.default_rng(0)
    lake.fit(group_by="g")
    sound = {entry: entry.read_bytes() for entry in lake.entries()}
    for trial in range(6):
        shutil.rmtree(lake.cache)
        lake.cache.mkdir()
        for entry, data in sound.items():
            at = int(rng.integers(len(data))) * (trial > 1)
            flipped = data[:at] + bytes([data[at] ^ 64]) + data[at + 1 :]
            entry.write_bytes(data[:at] if trial % 2 else flipped)
        lake.check(source=files[trial % 3 :], group_by="g")
    assert lake.check(source=files[2:], group_by="g") == []


def test_one_entry_cannot_pass_for_another(lake):
    lake.fill(2)
    lake.fit("x")
    (first,) = lake.entries("*.total")
    lake.fit("y")
    (second,) = set(lake.entries("*.total")) - {first}
    shutil.copy(first, second)
    assert lake.check("y") == []


def test_deleted_files_leave_the_folder_and_nothing_else_does(lake):
    for i, name in enumerate(["alpha", "bravo", "charlie"]):
        lake.put(name, sample(i, [9 - i], 2))
    (lake.cache / "sub").mkdir(parents=True)
    mine = [lake.cache / name for name in ("notes.total", "_mvn-a.draft", "sub/a", ".tmp")]
    for file in mine:
        file.write_text("mine")
        os.utime(file, (0, 0))
    lake.fit()
    lake.fit("x")
    for name in ("alpha", "bravo"):
        (lake.path / f"{name}.parquet").unlink()
    lake.check("x")
    lake.check()
    assert [file.read_text() for file in mine] == ["mine"] * 4
    shutil.rmtree(lake.cache / "sub")
    assert [name in stored(lake) for name in (b"alpha", b"bravo", b"charlie")] == [0, 0, 1]
    assert len(lake.entries("_mvn-*-*")) == 4


def test_sets_of_paths_share_summaries_and_do_not_evict_each_other(lake, monkeypatch):
    files = lake.fill(5)
    assert lake.check(source=files[:3]) == list("012")
    assert lake.check(source=files[2:]) == list("34")
    monkeypatch.setattr(folder, "MAX_TOTALS", 2)
    for paths in (files[:3], files, files[1::2], files[:1], files[2:]):
        assert lake.check(source=paths) == []
    assert len(lake.entries("*.total")) == 2


def test_a_plan_that_is_long_unused_is_removed(lake):
    lake.fill(2)
    lake.fit("x")
    abandoned = set(lake.entries())
    lake.fit("y")
    for entry in lake.entries():
        os.utime(entry, (0, 0))
    lake.fit("y")
    lake.fit("g")
    assert abandoned.isdisjoint(lake.entries())
    assert len(lake.entries()) == 6


def test_fits_may_run_at_once_while_their_entries_vanish(lake):
    files = lake.fill(6)

    def work(i):
        paths = files[i % 4 :]
        assert_same_fit(mvn.fit(paths, cache=lake.cache), mvn.fit(paths))
        for entry in lake.entries()[i % 3 :: 3]:
            entry.unlink(missing_ok=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_folder_that_cannot_be_written_is_still_read(lake, monkeypatch, caplog, code):
    def failing(file, *_):
        file.write(b"half")
        raise OSError(code, os.strerror(code))

    lake.fill(2)
    lake.fit()
    monkeypatch.setattr(folder, "write_entry", failing)
    lake.put(7, sample(7, [4], 2))
    assert lake.check() == ["7"]
    assert [os.strerror(code) in message for message in caplog.messages] == [True]
    assert not lake.entries("*.draft")
    assert lake.check() == ["7"]


@pytest.mark.parametrize(("inside", "pattern"), [("", ""), ("cache", ""), ("cache", "**/*")])
def test_the_folder_may_lie_inside_the_lake(lake, inside, pattern):
    lake.fill(2)
    lake.cache = lake.path / inside
    assert [lake.check(source=lake.path / pattern) for _ in "12"] == [["0", "1"], []]


def test_a_cache_that_is_no_folder_is_refused(lake):
    (file,) = lake.fill(1)
    for cache, message in [
        (file, "is a file"),
        (file / "below", "is a file"),
        (lake.cache.as_uri(), "on this machine"),
        (True, "path of a folder"),
        ("", "path of a folder"),
    ]:
        with pytest.raises(mvn.InputError, match=message):
            mvn.fit(file, cache=cache)
