import base64
import csv
import json
import os
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_cf import InputError
from vqa_cf.data import region_features
from vqa_cf.data.region_features import is_feature_file, open_features

SIZE = 640, 480


def beside(path):
    """The other files in its folder; the cache there only gets a lock."""
    return [other for other in path.parent.iterdir() if other.name not in (path.name, "cache")]


def pictures(counts=(3, 3, 3), numbers=8, seed=0):
    rng = np.random.default_rng(seed)
    return {
        f"{n:03}": (
            rng.random((k, numbers), np.float32),
            np.sort(400 * rng.random((k, 4), np.float32)),
        )
        for n, k in enumerate(counts)
    }


def coded(array):
    return base64.b64encode(array).decode()


def rows(made, columns=6):
    for name, (features, boxes) in made.items():
        labels = [coded(np.zeros(len(boxes), kind)) for kind in ("i8", "f4", "i8", "f4")]
        middle = SIZE if columns == 6 else [*SIZE[::-1], *labels]
        yield [name, *map(str, middle), str(len(boxes)), coded(boxes), coded(features)]


def tsv(path, lines):
    path.write_bytes("".join("\t".join(line) + "\n" for line in lines).encode())
    return path


def hdf5(path, made, ragged=False, **changes):
    h5py = pytest.importorskip("h5py")
    features, boxes = map(np.concatenate if ragged else np.stack, zip(*made.values(), strict=True))
    scaled = boxes / np.tile(SIZE, 2)
    arrays = {
        "image_features": features,
        "image_bb": boxes,
        "spatial_features": np.concatenate([scaled, scaled[..., 2:] - scaled[..., :2]], axis=-1),
        "image_ids": list(made),
    }
    if ragged:
        ends = np.cumsum([0, *(len(own) for own, _ in made.values())])
        arrays["pos_boxes"] = np.column_stack([ends[:-1], ends[1:]])
    with h5py.File(path, "w") as file:
        file.update({name: a for name, a in (arrays | changes).items() if a is not None})
    return path


def assert_holds(store, made, size=SIZE):
    assert list(store) == list(made)
    for name, (features, boxes) in made.items():
        np.testing.assert_array_equal(store[name].features, features, strict=True)
        np.testing.assert_array_equal(store[name].boxes, boxes, strict=True)
        assert store[name].size == size


@pytest.mark.parametrize("layout", [6, 10, "hdf5"])
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 20), st.integers(0, 99))
def test_what_is_written_is_read(layout, counts, numbers, seed):
    made = pictures(counts, numbers, seed)
    with TemporaryDirectory() as folder:
        path = Path(folder, "features")
        hdf5(path, made, ragged=True) if layout == "hdf5" else tsv(path, rows(made, layout))
        assert is_feature_file(path)
        assert_holds(open_features(path, Path(folder, "store")), made)


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [["\ufeff" + lines[0][0], *lines[0][1:]], *lines[1:]],
        lambda lines: [[*line[:-1], line[-1] + "\r"] for line in lines],
        lambda lines: [[], lines[0], ["", ""], *lines[1:], []],
        lambda lines: [
            ["Image_ID", "image_w", "image_h", "num_boxes", "boxes", "features"],
            *lines,
        ],
        lambda lines: [[f'"{cell}"' for cell in line] for line in lines],
        lambda lines: [[*line[:4], *(f"b'{cell}'" for cell in line[4:])] for line in lines],
        lambda lines: [[line[0], "640.0", *line[2:], ""] for line in lines],
        lambda lines: [*lines, lines[1]],
    ],
    ids=["bom", "crlf", "blank", "header", "quoted", "bytes", "loose", "repeat"],
)
def test_other_spellings_give_the_same_regions(tmp_path, change):
    path = tsv(tmp_path / "f.tsv", change(list(rows(pictures()))))
    assert is_feature_file(path)
    assert_holds(open_features(path), pictures())


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (5, coded(np.ones((3, 8), "f4"))[:-7], "'001', field 'features': not valid base64"),
        (5, coded(np.ones((3, 8), "f4"))[:-4], "'001', field 'features': 93 bytes"),
        (5, coded(np.ones((3, 7), "f4")), "field 'features': expected 8 numbers"),
        (5, coded(np.full((3, 8), np.nan, "f4")), "field 'features': holds NaN"),
        (5, coded(np.ones((3, 20_000), "f4")), "field 'features': over the limit"),
        (5, "", "expected 6 or 10 fields between tabs; got 5"),
        (4, coded(np.ones((3, 4), "f8")), "field 'boxes': expected 4 numbers"),
        (3, "1001", "field 'num_boxes': expected a whole number from 1 to 1,000"),
        (1, "wide", "field 'image_w'"),
        (0, "", "field 'image_id'"),
        (0, "000", "line 1 has this id too"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_damaged_row_is_named_and_leaves_nothing(tmp_path, column, cell, message):
    whole, lines = list(rows(pictures())), list(rows(pictures()))
    lines[1][column] = cell
    # An intact copy further down does not excuse it.
    path = tsv(tmp_path / "f.tsv", [*lines, whole[1]])
    with pytest.raises(InputError) as error:
        open_features(path, tmp_path / "store")
    assert str(error.value).startswith(f"{path}, line 2, image") and message in str(error.value)
    assert beside(path) == []


def test_files_that_hold_no_features(tmp_path, monkeypatch):
    monkeypatch.setattr(region_features, "_LONGEST_LINE", 100)
    (tmp_path / "empty").touch()
    (tmp_path / "long").write_text(" " * 500)
    tsv(tmp_path / "quiz", [["1", "2", "3", "4", "What is it?", "A"]])
    reasons = {"empty": "no region", "long": "over the limit", "quiz": "base64", "no": "no such"}
    for name, reason in reasons.items():
        assert not is_feature_file(tmp_path / name)
        with pytest.raises(InputError, match=reason):
            open_features(tmp_path / name)


def test_a_file_is_converted_once_and_again_when_it_changes(tmp_path):
    (tmp_path / "in").mkdir()
    path = tsv(tmp_path / "in/f.tsv", rows(pictures()))
    first = open_features(path)
    assert list(path.parent.iterdir()) == [path]
    stored = first.folder / "features.f32"
    os.utime(stored, ns=(1, 1))
    assert open_features(path).folder == first.folder and stored.stat().st_mtime_ns == 1

    tsv(path, [["broken"]])
    with pytest.raises(InputError, match="line 1"):
        open_features(path)
    assert_holds(open_features(first.folder), pictures())

    tsv(path, rows(pictures([2, 5])))
    assert_holds(open_features(path), pictures([2, 5]))


def test_a_damaged_store_is_refused_or_rebuilt(tmp_path):
    path, store = tsv(tmp_path / "f.tsv", rows(pictures())), tmp_path / "store"
    open_features(path, store)
    (store / "features.f32").write_bytes(b"cut")
    with pytest.raises(InputError, match="convert the features again"):
        open_features(store)
    assert_holds(open_features(path, store), pictures())


def test_a_store_never_replaces_other_files(tmp_path):
    path = tsv(tmp_path / "features.f32", rows(pictures()))
    before = path.read_bytes()
    for store in (path, tmp_path):
        with pytest.raises(InputError, match="new or empty folder"):
            open_features(path, store)
    assert beside(path) == [] and path.read_bytes() == before


def test_a_store_is_read_only_and_travels_by_name(tmp_path):
    made = pictures(numbers=2048)
    store = open_features(tsv(tmp_path / "f.tsv", rows(made)))
    with pytest.raises(ValueError, match="read-only"):
        store["000"].features[0] = 0
    sent = pickle.dumps(store)
    assert "9" not in store and len(sent) < 1000
    assert_holds(pickle.loads(sent), made)


def test_hdf5_ids_come_from_json_and_never_from_the_pickle(tmp_path):
    made = pictures()
    path = hdf5(tmp_path / "val36.hdf5", made, image_ids=None, spatial_features=None)
    (tmp_path / "val36_imgid2idx.pkl").write_bytes(pickle.dumps({7: 0}))
    with pytest.raises(InputError, match=r"no image ids.*val36_imgid2idx\.json"):
        open_features(path)

    ids = tmp_path / "val36_imgid2idx.json"
    ids.write_text(json.dumps({"7": 2, "42": 0}))
    assert_holds(open_features(path), {"42": made["000"], "7": made["002"]}, size=None)
    ids.write_text(json.dumps({"7": 3}))
    with pytest.raises(InputError, match="image '7': expected a row from 0 to 2"):
        open_features(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_bb": None}, "field 'image_bb': missing"),
        ({"image_bb": np.ones((3, 3, 5))}, "field 'image_bb': expected shape"),
        ({"image_features": np.ones((3, 8))}, "field 'image_features': expected pictures"),
        ({"image_features": "text"}, "field 'image_features': cannot use"),
        ({"image_features": np.full((3, 3, 8), np.inf)}, "row 0, image '000', field 'features'"),
        ({"image_ids": [1, 2]}, "expected 3 ids"),
        ({"image_ids": [5, 6, 5]}, "row 2, image '5': row 0 has this id too"),
        ({"ragged": True, "pos_boxes": [[0, 3], [3, 6], [6, 99]]}, "row 2, .*'pos_boxes'"),
    ],
)
def test_a_faulty_hdf5_file_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        open_features(hdf5(tmp_path / "f.h5", pictures(), **changes))


def test_hdf5_that_is_cut_or_linked_or_lacks_its_library(tmp_path, monkeypatch):
    path = hdf5(tmp_path / "f.h5", pictures())
    link = pytest.importorskip("h5py").ExternalLink(str(path), "image_bb")
    with pytest.raises(InputError, match="stored in this file"):
        open_features(hdf5(tmp_path / "linked.h5", pictures(), image_bb=link))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="not a readable HDF5 file"):
        open_features(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="run: pip install 'h5py>="):
        open_features(path)


def test_published_rows_match_a_plain_csv_reader(public_data):
    path = public_data / "bottom_up/obj36.tsv"
    store, limit = open_features(path), csv.field_size_limit(2**20)
    with path.open(newline="") as file:
        lines = list(csv.reader(file, delimiter="\t"))
    csv.field_size_limit(limit)
    assert is_feature_file(path) and len(store) == len(lines) == 3
    for line in lines:
        regions = store[line[0]]
        assert regions.features.shape == (36, 2048)
        assert regions.features.tobytes() == base64.b64decode(line[9])
        assert (regions.boxes[:, 2:] <= regions.size).all()  # so width and height are not swapped
