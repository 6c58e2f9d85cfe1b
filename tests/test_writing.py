import base64
import io
import json
import subprocess
import sys

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vqa_cf import Dataset, InputError, Item, load
from vqa_cf.data import writing
from vqa_cf.data.benchmarks import STALE_FIELDS
from vqa_cf.data.writing import file_name, write

FORMATS = ["native", "json", "csv", "tsv", "xlsx", "parquet", "vlmevalkit", "aokvqa", "vcr"]
ITEM = Item(id="q", question="How many?", choices=["one", "two", "three"], answer=1)

awkward = st.sampled_from(
    ["None", "NA", "007", "1.50", "=1+1", "#N/A", "A", "1", '"', "a\r\nb", " x ", "_x000D_", "[1]"]
)
texts = awkward | st.text(min_size=1).filter(str.strip)
names = st.text("abcXYZ019-_é", min_size=1, max_size=6)
# VCR stores tokens, so it can only hold text that is spaced as tokens are joined.
tokens = ["None", "007", "can't", "[person1]", "[person1] and [dog2]", "[dog2]'s", "(é)", "=1+1"]
sentences = st.lists(st.sampled_from([*tokens, "yes,", "3.5"]), min_size=1).map(" ".join)
json_values = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=4,
)
regions = st.fixed_dictionaries({"label": names}, optional={"box": st.just([0, 1, 2.5, 3])})


@st.composite
def items_for(draw, to):
    text = sentences if to == "vcr" else texts
    blanks = st.nothing() if to in ("vcr", "vlmevalkit") else st.just("")
    as_text = to in ("csv", "tsv", "xlsx", "vlmevalkit")
    optional = {
        "image": names.map("{}.jpg".format),
        "context": texts,
        "caption": texts,
        "answers": st.lists(texts, min_size=1, max_size=3),
        "objects": st.lists(regions, min_size=1, max_size=2),
        "split": st.sampled_from(["train", "val"]),
        "group": names,
        "note": texts.filter(lambda t: t[0] not in "[{") if as_text else json_values,
        "tags": st.lists(json_values, min_size=1, max_size=2),
    }
    items = []
    for id in draw(st.lists(names, min_size=1, max_size=4, unique=True)):
        fields = draw(st.fixed_dictionaries({"question": text}, optional=optional))
        if to in ("aokvqa", "vcr") or draw(st.booleans()):
            fields["choices"] = draw(st.lists(text | blanks, min_size=2, max_size=6))
            fields["answer"] = draw(st.none() | st.integers(0, len(fields["choices"]) - 1))
        if to == "vcr":
            fields["objects"] = [{"label": "person"}, {"label": "dog"}]
        if to == "aokvqa":
            fields["difficult_direct_answer"] = draw(st.booleans())
        items.append(Item(id=id, **fields))
    return items


@pytest.mark.parametrize("to", FORMATS)
@given(data=st.data())
def test_what_is_written_is_read_back(tmp_path_factory, to, data):
    items = data.draw(items_for(to))
    path = write(Dataset(items), tmp_path_factory.mktemp("round") / file_name(to), to)
    assert [item.to_record() for item in load(path)] == [item.to_record() for item in items]


@pytest.fixture
def pictured(tmp_path):
    (tmp_path / "photos/park").mkdir(parents=True)
    Image.new("RGB", (6, 4), "red").save(tmp_path / "photos/park/red.png")
    Image.new("RGB", (4, 6), "blue").save(tmp_path / "photos/blue.png")
    images = ["park/red.png", "blue.png", "park/red.png", "lost.png"]
    items = [ITEM.replace(id=f"q{n}", image=image) for n, image in enumerate(images)]
    return Dataset(items, tmp_path / "photos")


def with_two_pictures(data):
    return Dataset([*data, ITEM.replace(image=["blue.png", "park/red.png"])], data.images)


@pytest.mark.parametrize("to", ["parquet", "vlmevalkit"])
def test_pictures_travel_in_the_file(pictured, tmp_path, caplog, to):
    data = with_two_pictures(pictured)
    again = load(write(data, tmp_path / "out" / file_name(to), to))
    assert "1 of 5 items lack a picture" in caplog.text
    for item, copy in zip(data, again, strict=True):
        assert (copy.id, copy.image_names) == (item.id, item.image_names)
        contents = (
            [p.read_bytes() for p in d.pictures_of(i)] for d, i in ((data, item), (again, copy))
        )
        assert next(contents) == next(contents)
    write(again, tmp_path / "copy.jsonl")
    assert f"pass `images='{again.images}'`" in caplog.text


@pytest.mark.parametrize("several", [False, True])
def test_datasets_loads_our_parquet(pictured, tmp_path, monkeypatch, several):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    data = with_two_pictures(pictured) if several else pictured
    path = write(data, tmp_path / "quiz.parquet")
    table = datasets.load_dataset("parquet", data_files=str(path), cache_dir=tmp_path)["train"]
    picture = table[1]["image"][0] if several else table[1]["image"]
    assert (picture.size, table[3]["image"]) == ((4, 6), None)
    assert (table[0]["choices"], table[0]["answer"]) == (ITEM.choices, 1)
    assert [item.image_names for item in load(table, label_base=0)] == [i.image_names for i in data]


def test_pandas_reads_our_tsv_as_vlmevalkit_needs_it(pictured, tmp_path, caplog):
    items = [item.replace(question='Which\t"one"?\nSay.', context="Look.") for item in pictured]
    path = write(Dataset(items, pictured.images), tmp_path / "quiz.tsv", "vlmevalkit")
    table = pd.read_csv(path, sep="\t")
    assert list(table["index"]) == [0, 1, 2, 3] and "misread" not in caplog.text
    assert {(r.question, r.hint, getattr(r, r.answer)) for r in table.itertuples()} == {
        (items[0].question, "Look.", "two")
    }
    assert table["image"][2] == "0" and len(table["image"][0]) > 64 and pd.isna(table["image"][3])
    assert Image.open(io.BytesIO(base64.b64decode(table["image"][1]))).size == (4, 6)


@pytest.mark.parametrize(
    ("to", "change", "message"),
    [
        ("vlmevalkit", {"choices": ["x", "None"]}, "'None' in column B of index 0 becomes missing"),
        ("vlmevalkit", {"choices": ["007", "x"]}, "'007' in column A of index 0 becomes 7"),
        ("vlmevalkit", {"choices": ["x", "", "y"]}, "will not load back"),
        ("csv", {"votes": 3}, "holds as text 'votes'"),
        ("csv", {"D": "four"}, "does not keep 'D'"),
        ("csv", {"question": "=1+1"}, "1 cells start like a formula"),
        ("vcr", {"answer_orig": "three"}, "1 items lose a field ending in `_orig`"),
        ("aokvqa", {"image": "kite.png"}, "finds only COCO 2017 photos"),
        ("vcr", {"objects": [{"label": "dog", "box": [0, 0, 1, 1]}]}, "changes 'objects'"),
    ],
)
def test_a_loss_is_warned_of(tmp_path, caplog, to, change, message):
    write(Dataset([ITEM.replace(**change)]), tmp_path / file_name(to), to)
    assert message in caplog.text


@pytest.mark.parametrize("to", FORMATS[:7])
def test_no_warning_without_a_loss(tmp_path, caplog, to):
    write(Dataset([ITEM.replace(choices=["-1", "x"], tags=["a"])]), tmp_path / file_name(to), to)
    assert not caplog.text


VCR = {
    "annot_id": "val-1",
    "movie": "Park",
    "objects": ["person", "dog"],
    "question": ["Why", "is", [0], "running", "?"],
    "answer_choices": [["Old", "news", "."], [[1], "got", "away", "."]],
    "answer_label": 1,
    "answer_orig": "2 got away",
    "rationale_choices": [["The", "lead", "is", "loose", "."], ["Stale", "bread", "."]],
    "rationale_label": 0,
    **{name: [1, 0] for name in STALE_FIELDS},
}


@pytest.mark.parametrize("to", FORMATS[2:])
def test_a_repair_leaves_no_trace_of_the_old_options(write_lines, tmp_path, to):
    (item,) = load(write_lines([VCR]))
    repaired = item.replace(
        choices=[item.right_choice, "[person1] is late."],
        answer=0,
        source_id=item.id,
        choice_sources=[item.id, "val-2"],
        choice_confidence=[None, 0.9],
        answer_sources=[1, 0],
    )
    (again,) = load(write(Dataset([repaired]), tmp_path / file_name(to), to))
    assert (again.choices, again.answer, again.source_id) == (repaired.choices, 0, "val-1")
    assert (again.movie, again.answer_orig) == ("Park", "2 got away")
    assert not again.model_extra.keys() & {*STALE_FIELDS, "choice_sources", "choice_confidence"}
    assert "Old" not in json.dumps(again.to_record()) and "answer_label" not in again.model_extra


@pytest.mark.parametrize("through", ["native", "csv"])
def test_repaired_rationales_go_back_into_their_own_fields(write_lines, tmp_path, through):
    (item,) = load(write_lines([VCR]), format="vcr-qa2r")
    repaired = Dataset([item.replace(choices=["[dog2] barks.", item.right_choice], answer=1)])
    repaired = load(write(repaired, tmp_path / file_name(through)))
    row = json.loads(write(repaired, tmp_path / "out.jsonl", "vcr").read_bytes())
    new = {"rationale_choices": [[[1], "barks", "."], VCR["rationale_choices"][0]]}
    old = {name: value for name, value in VCR.items() if name not in STALE_FIELDS}
    assert row == {**old, **new, "rationale_label": 1, "split": "val"}


def test_formulas_stay_text_in_a_workbook_and_exact_in_a_data_file(tmp_path):
    data = Dataset([ITEM.replace(question="=1+1", **{"=A1": "@x"})])
    cells = [
        c for row in openpyxl.load_workbook(write(data, tmp_path / "q.xlsx")).active for c in row
    ]
    assert {cell.data_type for cell in cells} == {"s"} and "=1+1" in [c.value for c in cells]
    assert "q,=1+1,one" in write(data, tmp_path / "q.csv").read_text()


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    path = write(Dataset([ITEM]), tmp_path / "out/quiz.csv")
    before = path.read_bytes()

    def fill_the_disk(rows, header, partial, separator):
        partial.write_text("id,que")
        raise OSError("No space left on device")

    monkeypatch.setattr(writing, "save_separated", fill_the_disk)
    with pytest.raises(InputError, match=r"quiz\.csv: cannot be written"):
        write(Dataset([ITEM.replace(id="new")]), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_an_input_is_never_overwritten(tmp_path):
    path = write(Dataset([ITEM]), tmp_path / "quiz.tsv")
    (tmp_path / "link.tsv").symlink_to(path)
    for target in (path, tmp_path / "link.tsv"):
        with pytest.raises(InputError, match="is an input"):
            write(load(path), target, "vlmevalkit")


def test_a_table_in_an_output_folder_finds_its_pictures(pictured, tmp_path):
    path = write(pictured, tmp_path / "out" / file_name("csv"))
    path.with_name("run.json").write_text('{"images": "../photos"}')
    assert [len(load(path).pictures_of(item)) for item in pictured] == [1, 1, 1, 0]


def test_converting_imports_only_what_it_needs(tmp_path):
    write(Dataset([ITEM]), tmp_path / "quiz.jsonl")
    datasets.Dataset.from_list([ITEM.to_record()]).save_to_disk(tmp_path / "saved")
    script = """
import sys
from vqa_cf import load
from vqa_cf.data.writing import file_name, write
load(write(load(write(load("quiz.jsonl"), "copy.jsonl")), "copy.csv"))
assert not {"pandas", "pyarrow", "openpyxl"} & sys.modules.keys()
for to in sys.argv[1:]:
    load(write(load("saved", label_base=0), file_name(to), to))
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script, *FORMATS]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
