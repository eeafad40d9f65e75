"""A test case goes only into a new or empty folder, or over an earlier one."""

import pytest

import irfront
from irfront.onnx.test_case import save_test_case
from tests.onnx.model_files import X, contents, full_disk, linux_only
from tests.support import model


def save_sum(folder, count=1, size=2):
    names = [f"x{k}" for k in range(count)]
    inputs = ", ".join(f"float[n] {name}" for name in names)
    graph = irfront.load(model(f"({inputs}) => (float[n] y) {{ y = Sum({', '.join(names)}) }}"))
    save_test_case(graph, [X[:size]] * count, [X[:size] * count], folder)


def test_an_earlier_case_is_replaced_whole_and_other_files_stay(tmp_path):
    save_sum(tmp_path / "new" / "fresh")
    save_sum(tmp_path / "reused", count=3)
    (tmp_path / "reused" / "notes.txt").write_text("mine")
    save_sum(tmp_path / "reused")
    expected = contents(tmp_path / "new" / "fresh") | {"notes.txt": b"mine"}
    assert contents(tmp_path / "reused") == expected


@pytest.mark.parametrize("was_a_case", [False, True])
@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data", "test_data_set_0/input_1.pb"])
def test_the_users_own_files_are_not_replaced(tmp_path, name, was_a_case):
    if was_a_case:
        save_sum(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(irfront.FileError, match="new or empty folder"):
        save_sum(tmp_path)
    assert contents(tmp_path) == before


@linux_only
def test_a_disk_with_room_for_the_model_alone_changes_nothing(tmp_path):
    save_sum(tmp_path / "old")
    before = contents(tmp_path)
    for folder in ("old", "new/case"):
        with full_disk(2000), pytest.raises(irfront.FileError, match="too large"):
            save_sum(tmp_path / folder, count=2, size=1000)
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()
