"""Saving and replacing a stage, without Spark."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from spark_miml import InputError
from spark_miml.io.storage.model_folder import FilesFolder
from spark_miml.io.storage.model_format import SavedStage, load_stage, local_folder, save_stage
from spark_miml.io.storage.publish import LocalFileSystem
from tests.io.test_publish import Dying, Killed

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/InstanceScalerModel"


def save(path, number, fs=None, overwrite=True):
    stage = SavedStage("Example", f"uid{number}", {}, {}, {"values": np.full(3, number)})
    save_stage(stage, FilesFolder(fs or LocalFileSystem(), str(path)), overwrite)


def uid(path):
    return load_stage(local_folder(path)).uid


def files(path):
    return sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())


def test_arrays_come_back_with_their_values_types_and_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr("spark_miml.io.storage.model_format._PIECE_BYTES", 20)
    arrays = [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.array([np.nan, -np.inf, 1e-40], np.float32),
        np.array([2**64 - 1], np.uint64),
        np.array([True, False]),
        np.empty((0, 5), np.int8),
        np.array(7),
    ]
    state = {"nested": {"arrays": arrays, "text": "é\n", "none": None}}
    save_stage(
        SavedStage("Example", "uid", {"cuts": {10: 0.1, 9: 0.2}}, {}, state), local_folder(tmp_path), False
    )
    found = load_stage(local_folder(tmp_path)).state["nested"]
    assert (found["text"], found["none"]) == ("é\n", None)
    for loaded, array in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(loaded, array, strict=True)


@pytest.mark.parametrize("start", ["nothing", "format 1", "format 2"])
def test_a_kill_at_any_step_of_two_saves_leaves_a_whole_model(tmp_path, start):
    path, seen = tmp_path / "model", set()

    def dies(changes, number):
        try:
            save(path, number, Dying(changes))
        except Killed:
            if start != "nothing" or list(path.glob("metadata/part-*")):
                seen.add(uid(path))
            return True
        return False

    for first in count():
        for second in count():
            shutil.rmtree(path, ignore_errors=True)
            if start == "format 1":
                shutil.copytree(FORMAT_1, path)
            elif start == "format 2":
                save(path, 0)
            died = dies(first, 1), dies(second, 2)
            save(path, 3)
            assert (uid(path), len(files(path))) == ("uid3", 2)
            if not died[1]:
                break
        if not died[0]:
            break
    assert len(seen) == (2 if start == "nothing" else 3)


@pytest.mark.parametrize(
    "name", [".git/HEAD", "metadata/notes.txt", "state.json", "arrays/x.parquet", "_todo"]
)
def test_a_users_file_in_the_folder_is_named_and_kept(tmp_path, name):
    save(tmp_path, 0)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = files(tmp_path)
    with pytest.raises(InputError, match=f"also holds {name}, which"):
        save(tmp_path, 1)
    assert (files(tmp_path), uid(tmp_path)) == (before, "uid0")


def test_a_file_is_not_replaced_and_another_machines_path_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="not an earlier result"):
        save(tmp_path / "file", 0)
    with pytest.raises(InputError, match="not on this machine"):
        save("s3://bucket/model", 0)


def test_a_full_disk_is_one_message_and_leaves_the_old_model(tmp_path):
    class Full(LocalFileSystem):
        def write_bytes(self, path, data):
            super().write_bytes(path, data[:9])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(tmp_path, 0)
    before = files(tmp_path)
    with pytest.raises(InputError, match=r"^Cannot write to .*: No space left on device\.$"):
        save(tmp_path, 1, Full())
    assert (files(tmp_path), uid(tmp_path)) == (before, "uid0")


def test_a_save_that_another_overtakes_says_so(tmp_path):
    class Overtaken(LocalFileSystem):
        def write_bytes(self, path, data):
            super().write_bytes(path, data)
            save(tmp_path, 2)

    with pytest.raises(InputError, match="Another run"):
        save(tmp_path, 1, Overtaken())
    assert (uid(tmp_path), len(files(tmp_path))) == ("uid2", 2)


def test_writers_at_once_leave_a_whole_model_and_no_other_error(tmp_path):
    def attempt(number):
        try:
            save(tmp_path, number)
        except InputError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(25):
            errors = list(pool.map(attempt, range(4)))
            assert not [error for error in errors if error and "Another run" not in error]
            assert errors[int(uid(tmp_path)[3:])] is None


def test_a_model_that_the_first_release_had_moved_aside_opens_and_is_replaced(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "model.spark-miml-previous")
    assert uid(tmp_path / "model") == uid(FORMAT_1)
    save(tmp_path / "model", 1)
    assert (os.listdir(tmp_path), uid(tmp_path / "model")) == (["model"], "uid1")
