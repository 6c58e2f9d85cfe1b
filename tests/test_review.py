"""Decisions survive, and applying them leaves a sound data set."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llm_server import draft

import vqa_cf
from vqa_cf import Dataset, InputError, Item
from vqa_cf.encoders.text import SpellingEncoder
from vqa_cf.reviewing.apply import apply_decisions, shared_sets
from vqa_cf.reviewing.decisions import Decision, DecisionLog, LoggedDecision, Outcome, outcomes_of
from vqa_cf.text.false_negatives import Checks

STORED = Path(__file__).parent / "stored" / "review"
COLOURS = ["red", "green", "blue", "pink", "grey", "teal", "gold", "plum", "rust"]


def threes():
    """Three sets of three items that share their options."""
    return [
        Item(
            id=colour,
            question="What colour is it?",
            choices=COLOURS[n - n % 3 :][:3],
            answer=n % 3,
            group=f"set-{n // 3}",
        )
        for n, colour in enumerate(COLOURS)
    ]


@pytest.fixture
def quiz(tmp_path):
    Dataset(threes()).write(tmp_path / "quiz.jsonl")
    return tmp_path / "quiz.jsonl"


def verdicts(page):
    return dict(page.to_frame()[["id", "verdict"]].to_numpy())


def test_a_stored_decisions_file_opens(tmp_path, cli):
    folder = shutil.copytree(STORED, tmp_path / "review")
    expected = {"a": "accepted", "b": "second answer", "c": "changed", "d": "changed"}
    assert verdicts(vqa_cf.review(folder)) == expected | {"e": "rejected"}
    assert "Sample (seed 0): 20.0% of 5 items" in cli("review", folder, "--status").out

    assert cli("apply-review", folder, "--out", tmp_path / "out", "--fast").code == 0
    a, c, d = vqa_cf.load(tmp_path / "out/dataset.jsonl")
    assert (a.reviewed, c.choices[1], d.image_plus) == (True, "Au café", None)
    assert "answer_plus" not in dict(d)
    assert (folder / "decisions.jsonl").read_bytes() == (STORED / "decisions.jsonl").read_bytes()


def test_a_line_cut_anywhere_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    path = tmp_path / "decisions.jsonl"
    for key in "ab":
        DecisionLog(path).add(
            LoggedDecision(id="q", action="edit", option=0, text='é{"x"}', seen="0", key=key)
        )
    whole = path.read_bytes()
    for end in range(whole.index(b"\n"), len(whole) + 1):
        path.write_bytes(whole[:end])
        DecisionLog(path).add(LoggedDecision(id="q", action="accept", seen="0", key="c"))
        keys = "".join(line.key for _, line in DecisionLog(path).active())
        assert keys == ("abc" if end >= len(whole) - 1 else "ac"), end


def test_windows_that_write_at_once_lose_nothing(tmp_path):
    def work(name):
        log = DecisionLog(tmp_path / "decisions.jsonl")
        for n in range(20):
            log.add(LoggedDecision(id=name, action="accept", seen="0", key=f"{name}{n}"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "abc"))
    assert len(DecisionLog(tmp_path / "decisions.jsonl").active()) == 60


def test_a_window_passes_over_what_another_decided_and_hears_of_a_clash(quiz):
    one, other = vqa_cf.review(quiz), vqa_cf.review(quiz)
    for _ in range(2):
        one._verdicts["reject"].click()
    other._verdicts["accept"].click()
    assert "Another window had it as rejected" in other._notice.value
    assert other.item == one.item == vqa_cf.review(quiz).item
    other._undo.click()
    assert verdicts(one) == {"red": "rejected", "green": "rejected"}


def test_joined_files_keep_the_later_decision(quiz):
    page, path = vqa_cf.review(quiz), quiz.with_name("quiz.decisions.jsonl")
    page.decide("red", "accept")
    shared_start = path.read_text()
    page.decide("red", "reject")
    path.write_text(path.read_text() + shared_start)
    assert verdicts(page) == {"red": "rejected"}


def test_a_changed_data_set_is_noticed(quiz, tmp_path):
    page = vqa_cf.review(quiz)
    for name in ("red", "green", "blue"):
        page.decide(name, "reject")
    red, _, *rest = threes()
    Dataset([*rest, red.replace(answer=1)]).write(quiz)
    page._verdicts["accept"].click()
    assert "has changed since" in page._notice.value
    with pytest.raises(InputError, match="has changed since"):
        page.apply(tmp_path / "out", fast=True)
    again = vqa_cf.review(quiz)
    assert verdicts(again) == {"blue": "rejected"} and "on 2 of the items" in str(again)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"second_answer"', '"maybe"', "line 1, field 'action'"),
        ('"option": 1', '"option": 7', "line 1, field 'option': expected 0 to 2"),
        ('"format_version": 1', '"format_version": 2', "a later vqa_cf"),
        ("}\n", ",}", "line 1: not valid JSON"),  # a slip of the hand is not a torn line
    ],
)
def test_a_wrong_line_is_named(quiz, cli, old, new, message):
    vqa_cf.review(quiz).decide("red", "second_answer", 1)
    path = quiz.with_name("quiz.decisions.jsonl")
    path.write_text(path.read_text().replace(old, new))
    result = cli("review", quiz, "--status")
    assert result.code == 2 and message in result.err


def test_mistakes_get_one_message(quiz, cli, tmp_path, monkeypatch):
    def refusal(*arguments):
        result = cli(*arguments)
        assert result.code == 2
        return result.err

    assert "no dataset.jsonl" in refusal("review", tmp_path)
    assert "is an input" in refusal("review", quiz, "--decisions", quiz)
    assert "no decision to apply" in refusal("apply-review", quiz, "--out", tmp_path / "out")
    assert "no item has the flag" in refusal("review", quiz, "--flag", "odd")
    assert "cannot be written" in refusal("review", quiz, "--decisions", tmp_path / "no/d.jsonl")
    monkeypatch.setitem(sys.modules, "voila", None)
    assert "pip install ipykernel jupyter-client 'voila" in refusal("explore", quiz)
    assert list(tmp_path.iterdir()) == [quiz]


@given(
    st.lists(st.sampled_from([None, "accept", "accept", "reject", "edit"]), min_size=9, max_size=9),
    st.sampled_from(["regroup", "shrink", "drop"]),
)
def test_no_review_leaves_a_broken_set(actions, remedy):
    items = threes()
    said = [
        Decision(id=item.id, action=action, option=0, text="mauve")
        for item, action in zip(items, actions, strict=True)
        if action
    ]
    outcomes = outcomes_of({item.id: item for item in items}, said)
    result = apply_decisions(items, outcomes, remedy, False, SpellingEncoder(), Checks())
    kept = {item.id: item for item in result.items}
    assert sorted([*kept, *result.dropped]) == sorted(COLOURS)
    edited = {decision.id for decision in said if decision.action == "edit"}
    in_sets = {item.id for members in shared_sets(result.items) for item in members}
    assert in_sets >= kept.keys() - edited and edited <= kept.keys()
    for item in result.items:
        assert item.id in edited or item.right_choice == item.id
        assert all(kept[d].group == item.group for d in item.distractors if d in kept)
        unread = remedy == "regroup" and item.id in result.rescued
        assert dict(item).get("reviewed") == (False if unread else item.id in outcomes or None)


def test_regrouping_never_pairs_answers_that_were_both_right():
    items = threes()
    twin = items[0].replace(id="twin", choices=["red", "pink", "tan"], group=None)

    def regrouped(*more):
        said = [Outcome(item, rejected=True) for item in (*items[1:3], items[5])]
        outcomes = {outcome.original.id: outcome for outcome in (*said, *more)}
        return apply_decisions(
            [*items, twin], outcomes, "regroup", False, SpellingEncoder(), Checks()
        )

    assert sorted(regrouped().rescued) == ["grey", "pink", "red"]
    assert not regrouped(Outcome(twin, also_right=frozenset({1}))).rescued


def test_painted_and_adversarial_folders(tmp_path):
    scenes = vqa_cf.generate_scenes(4, questions=1).save(tmp_path / "scenes")
    vqa_cf.inpaint(scenes, tmp_path / "painted", fast=True)
    page, out = vqa_cf.review(tmp_path / "painted"), tmp_path / "far/away"
    assert page._pictures.value.count("data:image/jpeg") == 3
    spoilt = page.item
    page._verdicts["bad_pictures"].click()
    page._verdicts["accept"].click()
    page.apply(out)
    new = vqa_cf.load(out / "dataset.jsonl")
    for item in new:
        pair = [new.counterfactual(name) for name in (item.image_plus, item.image_minus)]
        assert new.pictures_of(item) and all(pair) == (item.id != spoilt.id)
    with pytest.raises(InputError, match="under review"):
        page.apply(tmp_path / "painted")


def test_accepting_a_synthetic_item_marks_it(tmp_path):
    forms = [
        Item(
            id=f"q:{name}", source_id="q", question="Where?", choices=[right, "Mars"], answer=0
        ).replace(variant=name, reviewed=False, group="item-q")
        for name, right in [("A+", "couch"), ("A-", "sofa")]
    ]
    Dataset(forms).write(tmp_path / "dataset.jsonl")
    page = vqa_cf.review(tmp_path)
    assert "reworded from “sofa”" in page._rows[0].text.value
    page._verdicts["accept"].click()
    kept = page.apply(tmp_path / "all", fast=True).dataset
    assert [(item.reviewed, item.source_id) for item in kept] == [(True, "q"), (False, "q")]
    assert len(page.apply(tmp_path / "read", fast=True, accepted_only=True).dataset) == 1


def test_a_repair_shows_the_writer_of_its_options_and_can_be_applied(quiz, tmp_path, serve):
    llm = vqa_cf.LLM("toy", serve(lambda body: draft(["cyan", "lime"])).url)
    vqa_cf.debias(quiz, tmp_path / "out", fast=True, llm=llm, min_confidence=0)
    page = vqa_cf.review(tmp_path / "out", flag="new_options")
    assert sum("written by toy" in row.text.value for row in page._rows) == 2
    assert "Distractors before" in page._details.value
    page._verdicts["accept"].click()
    report = page.apply(tmp_path / "read")
    assert report.figures["decisions"]["accepted"] == 1 and report.run["settings"]["fast"]


def test_an_audit_of_a_table_with_awkward_ids(tmp_path):
    path, ids = tmp_path / "quiz.csv", ["=1+1", "007", "NA", "-3"]
    path.write_text("id,question,A,B,answer\n" + "".join(f"{n},Why?,rain,Rain.,A\n" for n in ids))
    vqa_cf.audit(path, tmp_path / "audit", fast=True)
    explorer = vqa_cf.explore(tmp_path / "audit")
    explorer.flag.value = "repeated_option"
    assert sorted(explorer.to_frame()["id"]) == sorted(ids)
    vqa_cf.review(tmp_path / "audit").decide("007", "edit", 1, "snow")
    vqa_cf.apply_review(tmp_path / "audit", tmp_path / "out")
    assert json.loads((tmp_path / "out/review.json").read_text())["decisions"]["changed"] == 1
    assert verdicts(vqa_cf.review(path)) == {"007": "changed"}


def test_open_ended_items_can_be_reviewed(write_lines, tmp_path):
    rows = [{"id": n, "question": "Why?", "answers": ["rain", "rain", "sun"]} for n in range(3)]
    page = vqa_cf.review(write_lines(rows))
    assert "×2" in page._details.value
    page._verdicts["reject"].click()
    assert len(page.apply(tmp_path / "out", fast=True).dataset) == 2
