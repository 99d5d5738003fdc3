"""`ls`, `versions`, `prune` and `rm`."""

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.storage.store import Store
from tests.cli.test_show import run_command
from tests.storage.support import expect_error, flip_bit, list_files
from tests.support import encode_image, make_dataset


def find_line(name):
    return next(line for line in run_command("ls") if line.startswith(f"{name} "))


def test_old_versions_are_listed_exported_and_pruned(data_dir, tmp_path):
    store = Store(data_dir)
    old, new = make_dataset("d", [[1]], [0]), make_dataset("d", [[1], [2]], [0, 1])
    store.save(old)
    store.save(new, replace=True)
    fingerprints = [line.split()[0] for line in run_command("versions", "d")]
    assert fingerprints == [new.info.fingerprint, old.info.fingerprint]
    assert find_line("d").endswith("KB)")
    run_command("export", "d", str(tmp_path / "old.npz"), "--fingerprint", old.info.fingerprint)
    assert np.load(tmp_path / "old.npz")["x_train"].tolist() == [[1]]

    with expect_error("unknown_dataset"):
        run_command("prune", "d", "absent")
    assert run_command("prune", "d") == ["Deleted 1 old version of d."]
    assert find_line("d") == "d 1 int64 2 classes train 2"


def test_ls_describes_any_fields(data_dir):
    image, mask = (encode_image(np.zeros(shape, np.uint8)) for shape in [(2, 2, 3), (2, 2)])
    store = Store(data_dir)
    store.save(make_dataset("photos", [image], [mask], kinds={"y": "mask"}))
    store.save(make_dataset("text", fields={"tokens": [[1, 2]], "attention": [[1, 0]]}))
    store.save(make_dataset("targets", [[1]], [[1.0, 2.0]]))
    assert find_line("photos") == "photos image file mask train 1"
    assert find_line("text") == "text 2 fields no label train 1"
    assert find_line("targets") == "targets 1 int64 2 targets train 1"
    assert {"x x image image file", "y y mask mask file"} < set(run_command("show", "photos"))
    assert "tokens raw 2 int64" in run_command("show", "text")


def test_rows_without_a_manifest_are_listed_and_removed(data_dir):
    Store(data_dir).save(make_dataset("d", [[1]], [0]))
    (data_dir / "d/manifest.json").unlink()
    assert find_line("d").startswith("d incomplete")
    run_command("rm", "d")
    assert list_files(data_dir) == []


def test_ls_reports_a_damaged_dataset(data_dir):
    Store(data_dir).save(make_dataset("d", [[1]], [0]))
    flip_bit(next(data_dir.glob("d/rows-*/info.json")))
    assert find_line("d").startswith("d unavailable")


@pytest.mark.parametrize("other_name", ["absent", "iris"])
def test_rm_with_one_invalid_name_removes_nothing(data_dir, other_name):
    Store(data_dir).save(make_dataset("d", [[1]], [0]))
    with pytest.raises(BatchwellError):
        run_command("rm", "d", other_name)
    assert "d" in Store(data_dir)
