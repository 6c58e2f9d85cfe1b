import json
import re

import pytest
from llm_server import completion, error

import vqa_cf


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    scenes = vqa_cf.generate_scenes(4, shortcuts={"length": 1, "position": 1}, questions=1)
    scenes = scenes.save(tmp_path_factory.mktemp("quiz"))
    return vqa_cf.Dataset((i.replace(split="test") for i in scenes), scenes.images)


def parts(body):
    content = body["messages"][-1]["content"]
    return (content, False) if isinstance(content, str) else (content[-1]["text"], True)


def longest_if_seeing(body):
    text, pictured = parts(body)
    return max(re.findall(r"^[A-D]\. .*", text, re.MULTILINE), key=len)[0] if pictured else "B"


def means(report):
    found = report.metrics["test"]
    names = ("each_rotation", "every_rotation", "blind", "image_gain")
    return [found["accuracy"], *(found[name]["mean"] for name in names)]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (longest_if_seeing, [100, 100, 100, 0, 100]),
        (lambda body: "A", [100, 25, 0, 100, 0]),
        (lambda body: "Sorry, I can't help with that.", [0, 0, 0, 0, 0]),
        (lambda body: completion(None, "length"), [0, 0, 0, 0, 0]),
    ],
)
def test_a_chat_model_earns_only_what_it_reads(quiz, serve, answer, expected):
    report = vqa_cf.evaluate(vqa_cf.LLM("mock", serve(answer).url), quiz)
    assert means(report) == expected
    assert ("20 replies gave no answer" in str(report)) == (not any(expected))
    assert vqa_cf.score(report.predictions, quiz).accuracy == expected[0]


def test_the_command_samples_resumes_and_compares(cli, quiz, serve, tmp_path):
    quiz.write(data := quiz.images.parent / "questions.jsonl")
    flaky = serve(lambda body: error(400) if len(flaky.requests) == 5 else longest_if_seeing(body))
    flags = ("--max-items", 3, "--no-rotations", "--llm-concurrency", 1)
    command = ("evaluate", "mock", data, "--llm-url", flaky.url, "--out", tmp_path / "b", *flags)
    result = cli(*command)
    assert result.code == 2 and "repeat the command" in result.err
    assert not (tmp_path / "b").exists()
    assert "1 items were left out" in cli(*command).out and len(flaky.requests) == 7
    metrics = json.loads((tmp_path / "b/metrics.json").read_text())["test"]
    assert (metrics["items"], metrics["accuracy"], "every_rotation" in metrics) == (3, 100, False)

    vqa_cf.evaluate(vqa_cf.LLM("other", serve(lambda body: "C").url), data, tmp_path / "a")
    found = json.loads(cli("compare", tmp_path / "a", tmp_path / "b").out)["test"]
    assert (found["gap"]["mean"], found["better"], found["unpaired"]) == (100, 3, 1)


def test_a_chat_model_answers_open_questions(quiz, serve):
    asked = vqa_cf.Dataset(
        (i.replace(choices=None, answer=None, answers=["red"]) for i in quiz), quiz.images
    )
    server = serve(lambda body: "Red.\nAs you see." if parts(body)[1] else "Blue")
    report = vqa_cf.evaluate(vqa_cf.LLM("mock", server.url), asked)
    assert report.metrics["test"]["image_gain"]["mean"] == 100
    assert "The picture adds +100.0" in report._repr_html_()


def test_vcr_gets_all_three_scores(quiz, serve, write_lines):
    rows = [
        {"annot_id": f"val-{n}", "img_fn": quiz[n % 4].image, "objects": ["dog"]}
        | {"question": ["Why", [0], str(n)], "answer_choices": [["long one"], ["no"]]}
        | {"rationale_choices": [["as", [0], "is", str(n)], ["no"]]}
        | {"answer_label": n // 6, "rationale_label": n % 2}
        for n in range(8)
    ]
    data, server = vqa_cf.load(write_lines(rows), images=quiz.images), serve(longest_if_seeing)
    found = vqa_cf.evaluate(model := vqa_cf.LLM("mock", server.url), data).metrics["val"]
    assert [found[name]["mean"] for name in ("q2a", "qa2r", "q2ar")] == [75, 50, 37.5]
    assert any("Why [dog1] 7 no" in parts(body)[0] for body in server.requests)
    mute = vqa_cf.LLM("mute", serve(lambda body: "?").url)
    found = vqa_cf.evaluate(model, data, rationale_model=mute).metrics["val"]
    assert [found[name]["mean"] for name in ("q2a", "qa2r", "q2ar")] == [75, 0, 0]


def test_what_cannot_be_evaluated_is_refused_before_any_request(quiz, serve):
    model = vqa_cf.LLM("mock", (server := serve(longest_if_seeing)).url)
    for data, options, message in [
        (vqa_cf.Dataset(quiz), {}, "`images`"),
        (quiz, {"max_items": 0}, "1 or more"),
        (quiz, {"features": "regions.tsv"}, "a model that `train` wrote"),
    ]:
        with pytest.raises(vqa_cf.InputError, match=message):
            vqa_cf.evaluate(model, data, **options)
    assert not server.requests


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["google/siglip-base-patch16-224", "HuggingFaceTB/SmolVLM-256M-Instruct"]
)
def test_pretrained_models_gain_from_the_picture(tmp_path, model):
    from PIL import Image

    colours = ["red", "blue", "green"]
    for colour in colours:
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    asked = {"question": "What colour is this picture?", "choices": colours, "split": "test"}
    items = [vqa_cf.Item(id=c, image=f"{c}.png", answer=n, **asked) for n, c in enumerate(colours)]
    found = vqa_cf.evaluate(model, vqa_cf.Dataset(items, tmp_path), rotations=False).metrics["test"]
    assert found["accuracy"] == 100 and found["blind"]["mean"] == pytest.approx(100 / 3)
