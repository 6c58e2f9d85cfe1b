import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqa_cf
from vqa_cf import InputError
from vqa_cf.core import files

ROW = {"id": "a", "question": "Which?", "choices": ["None", "007", "1.50"], "answer": 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": 3}, "field 'answer': 3 is out of range"),
        ({"answer": -1}, "field 'answer': -1 is out of range"),
        ({"answer": True}, "field 'answer': expected the 0-based index"),
        ({"answer": "1"}, "field 'answer': expected the 0-based index"),
        ({"answer": 1.5}, "field 'answer': expected the 0-based index"),
        ({"choices": None}, "field 'answer': it points into 'choices'"),
        ({"choices": ["one"]}, "field 'choices': List should have at least 2"),
        ({"choices": list(map(str, range(27)))}, "field 'choices': List should have at most 26"),
        ({"choices": "a, b"}, "field 'choices': Input should be a valid list"),
        ({"choices": ["a", None, "c"]}, "field 'choices[1]'"),
        ({"question": None}, "field 'question'"),
        ({"question": "x" * 100_001}, "field 'question': String should have at most 100000"),
        ({"id": ""}, "field 'id'"),
        ({"id": "a"}, "id 'a' is repeated; it was first used at line 1"),
        ({"image": {"path": "a.jpg"}}, "field 'image'"),
        ({"objects": [{"box": [0, 0, 1, 1]}]}, "field 'objects[0].label': missing"),
        ({"objects": [{"label": "x", "box": [5, 5, 1, 1]}]}, "field 'objects[0].box': expected"),
        ({"question": "\ud800"}, "not valid JSON"),
    ],
)
def test_a_bad_field_is_named_with_its_line(write_lines, change, message):
    path = write_lines([ROW, "", {**ROW, "id": "b", **change}])
    with pytest.raises(InputError) as error:
        vqa_cf.load(path)
    assert str(error.value).startswith(f"{path}, line 3") and message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no items"),
        (b"[1, 2]", "line 1: expected a JSON object"),
        (b"id,question\n1,Why?", "line 1: not valid JSON"),
        (json.dumps(ROW).encode("utf-16"), "line 1: not UTF-8"),
        (b" " * (files.MAX_LINE_BYTES + 1), "line 1: over the limit of 16 MiB"),
    ],
    ids=["empty", "list", "table", "utf-16", "long"],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "quiz.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        vqa_cf.load(tmp_path / "quiz.jsonl")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("quiz.jsonl", f"\ufeff\r\n{json.dumps(ROW)}\r\n  \r\n"),
        ("quiz.jsonl", json.dumps({key.upper(): value for key, value in ROW.items()})),
        ("quiz.jsonl", json.dumps({**ROW, "answer": 2.0, "image": None, "split": float("nan")})),
        ("QUIZ.JSON", "\ufeff" + json.dumps([ROW], indent=2)),
    ],
    ids=["windows", "capitals", "pandas", "list"],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [item.to_record() for item in vqa_cf.load(tmp_path / name)] == [ROW]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.text(),
    st.lists(st.text(), min_size=2, max_size=26),
    st.dictionaries(st.sampled_from(["x", "_x", "copy", "premise", "self", "é b"]), json_values),
)
def test_what_is_written_is_read_back(tmp_path_factory, question, choices, extras):
    row = {**ROW, "question": question, "choices": choices, "answer": len(choices) - 1, **extras}
    path = tmp_path_factory.mktemp("round") / "quiz.jsonl"
    vqa_cf.Dataset([vqa_cf.Item.model_validate(row).replace(id="a")]).write(path)
    assert vqa_cf.load(path)[0].to_record() == row


def test_objects_for_other_pictures_are_a_mistake(write_lines):
    objects = write_lines([{"image": "b.jpg", "objects": []}], "objects.jsonl")
    with pytest.raises(InputError, match="none of its pictures"):
        vqa_cf.load(write_lines([{**ROW, "image": "a.jpg"}]), objects=objects)


def test_an_oversized_picture_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_PIXELS", 99)
    Image.new("RGB", (10, 10)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png.*over the limit of 99 pixels"):
        files.open_picture(tmp_path / "a.png")


@pytest.mark.parametrize("images", [None, ".", "val2017"])
def test_aokvqa_finds_its_photos_and_coco_files(tmp_path, images):
    (tmp_path / "val2017").mkdir()
    Image.new("RGB", (9, 9)).save(photo := tmp_path / "val2017/000000000007.jpg")
    listed = {"images": [{"id": 7, "file_name": photo.name}]}
    captions = {**listed, "annotations": [{"image_id": 7, "caption": "A kite. "}]}
    (tmp_path / "captions_val2017.json").write_text(json.dumps(captions))
    row = {
        "split": "val",
        "image_id": 7,
        "question_id": "q",
        "question": "?",
        "choices": ["a", "b"],
    }
    (tmp_path / "val.json").write_text(json.dumps([row]))

    data = vqa_cf.load(tmp_path / "val.json", images=images and tmp_path / images)
    assert (data.format, data[0].caption, data.pictures_of(data[0])) == (
        "aokvqa",
        "A kite.",
        [photo],
    )
    data.write(tmp_path / "native.jsonl")
    assert vqa_cf.load(tmp_path / "native.jsonl").items == data.items


def test_a_repeated_vcr_row_is_kept_with_a_warning(write_lines, caplog):
    row = {"annot_id": "val-1", "objects": [], "question": ["?"], "answer_choices": [["a"], ["b"]]}
    assert [item.id for item in vqa_cf.load(write_lines([row, row]))] == ["val-1", "val-1 (line 2)"]
    assert "line 2: id 'val-1' is repeated" in caplog.text
