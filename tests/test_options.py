"""Options that are fixed, lettered, made of symbols or written in other scripts."""

import random
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_cf
from vqa_cf.core import defaults
from vqa_cf.core.items import Dataset, Item
from vqa_cf.core.wording import answer_key, is_fixed, language_warning, without_letters, words
from vqa_cf.encoders.llm import ChatClient, Reply
from vqa_cf.evaluation.predictors import VLMPredictor
from vqa_cf.shortcuts.blind_readers import read_blind
from vqa_cf.text.editing import balance_positions, repeats_an_option


def quiz(*choices, id="1", answer=0):
    return Item(id=id, question=f"Which is number {id}?", choices=choices, answer=answer)


def entries(text):
    return [entry.strip() for entry in re.split("[|\n]", text.strip())]


ABOUT_OPTIONS = entries("""
    None of the above. | all of these | Any of the above | All the above | Neither of them
    None of the other options | All of the above are true | The above are all correct | Both
    All are correct | None of the options is right | No correct answer | Not listed
    All of the above except C | Two of the above | None of the listed | All three are correct
    Both (b) and (d) | (a) and (c) | Either A or C | Neither A nor B | A, B or D | B & C | a and b
    Choices B and D | Only B | B and C only | A and C are both wrong | Both 1 and 2 | A, B, C
    Both A and B are mammals | Same as option A | A but not B | The first two options
    以上皆非 | 以上选项都不正确 | 上述均正确 | 都不对 | B和C | A、B都对 | Ａ与Ｃ | 上記のすべて
    AとB | 위의 모든 것 | 정답 없음 | Todas las anteriores | Ninguna de las anteriores | A y B
    Nenhuma das alternativas | Aucune de ces réponses | Toutes les réponses ci-dessus | A et B
    Keine der oben genannten | A und B | Nessuna delle precedenti | Все вышеперечисленное
    Ничего из перечисленного | كل ما سبق | उपरोक्त सभी | इनमें से कोई नहीं | Semua benar
    Yukarıdakilerin hepsi | Tất cả các đáp án trên | ถูกทุกข้อ
""")
ORDINARY = entries("""
    Above the door | All of the cats | A and a half | None | Both hands | All right | Above
    All of these people are dancing | All of them are sitting | Vitamins A and C | 1 and 2
    They are all above the clouds | All above the line | Either side | One of the boys | A+ | A
    Black and white | Answer a question | x and y | a + b | I and II only | A or an apple
    He has no choice | Both are red | The other one | Not true | On the right | Q&A | R&B
    A son | A choice | A right
    三个以上 | 18岁以上 | 桌子上面 | 和平 | 首都 | Todas las mesas | Alle Kinder | Все дети
""")


def test_options_that_speak_of_others_fix_their_item():
    assert [text for text in ABOUT_OPTIONS if not is_fixed(quiz("kite", "dog", text))] == []
    assert [text for text in ORDINARY if is_fixed(quiz("kite", "dog", text))] == []


def test_labels_fix_their_item():
    labels = entries("""
        A;B;C;D;E | (a);(b);(c) | C;A;B | P;Q;R | A;B;the same;cannot tell | Point A;Point B
        Image 1;Image 2 | ①;②;③ | (i);(ii);(iii) | I only;II only;I and II | 图A;图B | Ａ;Ｂ
    """)
    answers = entries("1;2;3 | C;R;Java;Go | A+;A-;B+ | Vitamin A;Vitamin B | A dog;A cat")
    assert [text for text in labels if not is_fixed(quiz(*text.split(";")))] == []
    assert [text for text in answers if is_fixed(quiz(*text.split(";")))] == []


@given(st.lists(st.sampled_from(ABOUT_OPTIONS + ORDINARY), max_size=20), st.integers(0, 9))
def test_balancing_never_moves_a_fixed_item(lasts, seed):
    items = [quiz("kite", "dog", last, id=str(n)) for n, last in enumerate(lasts)]
    for old, new in zip(items, balance_positions(items, np.random.default_rng(seed)), strict=True):
        assert new.right_choice == "kite" and (new == old or old.choices[2] in ORDINARY)


class Knowing:
    """Picks "kite", and notes the options that it is shown."""

    name, sees = "knowing", True

    def __init__(self):
        self.shown = []

    def replies(self, requests):
        for n, request in enumerate(requests):
            self.shown.append(re.findall(r'^[A-Z]\. "(.*)"', request.turns[0][1], re.MULTILINE))
            yield n, Reply("ABC"[self.shown[-1].index("kite")])


def test_chat_models_see_a_fixed_item_in_one_order():
    fixed = ["dog", "kite", "Both A and B"]
    items = [
        quiz(*(["cup", "kite", "hat"] if n % 2 else fixed), id=str(n), answer=1) for n in range(8)
    ]
    reader, talker = Knowing(), Knowing()
    reading, right, _ = read_blind(Dataset(items), ChatClient(reader), 0)
    assert (reading.items, reading.every_rotation, right.tolist()) == (8, 100, [1] * 8)
    picks = VLMPredictor(ChatClient(talker), Dataset(items)).choose(items, blind=False)
    assert [pick.turns for pick in picks] == [[1], [1, 1, 1]] * 4
    for model in (reader, talker):
        assert [shown for shown in model.shown if "dog" in shown] == [fixed] * 4


STYLES = [
    "({}){}",
    "{}. {}",
    "{}.{}",
    "{}) {}",
    "{}: {}",
    "（{}）{}",
    "{}、{}",
    "{}：{}",
    "[{}] {}",
]


@given(
    st.lists(st.sampled_from(["sofa", "A dog", "3.5", "沙发", "-2"]), min_size=2, max_size=4),
    st.sampled_from(STYLES),
    st.sampled_from(["ABCD", "abcd", "ＡＢＣＤ"]),
)
def test_only_letters_in_order_on_every_option_are_removed(texts, style, letters):
    lettered = list(map(style.format, letters, texts))
    assert without_letters(lettered) == texts == without_letters(texts)
    for kept in (lettered[::-1], [*lettered, "lamp"]):
        assert without_letters(kept) == kept


LETTERED = {"question": "What is it?", "choices": ["(A)sofa", "(B)lamp", "(C)rug"]}


@pytest.mark.parametrize(
    "labels",
    [
        [{"answer": None, "label": "B"}] * 2,
        [{"answer": "", "label": "lamp"}] * 2,
        [{"answer": None, "label": "B"}, {"answer": "B", "label": None}],
        [{"answer": "(B)lamp"}] * 2,
        [{"answer": 1}] * 2,
    ],
)
def test_the_filled_label_column_is_read_and_letters_go(labels, write_lines):
    data = vqa_cf.load(write_lines([{"id": n, **LETTERED, **own} for n, own in enumerate(labels)]))
    read = [(item.choices, item.answer, item.model_extra) for item in data]
    assert read == [(["sofa", "lamp", "rug"], 1, {})] * 2


def test_a_topic_is_no_label_and_a_repaired_item_keeps_its_text(write_lines):
    (item,) = vqa_cf.load(write_lines([{"id": 1, **LETTERED, "answer": None, "label": "home"}]))
    assert (item.answer, item.label) == (None, "home")
    (item,) = vqa_cf.load(write_lines([{"id": 1, **LETTERED, "answer": 0, "source_id": "1"}]))
    assert item.choices == LETTERED["choices"]


def test_signs_tell_answers_apart():
    for group in entries(r"""
        $x+y$;$x-y$;$xy$;$x/y$;$x^y$;$y-x$ | A+;A-;A;+;AB-;AB | C;C++;C# | <;>;≤;= | ↑;↓
        2;-2;2%;2°;$2;€2;.2;2! | 1.5;15;1/5;1:5;1-5;1,5;1 5;1⁵ | (1,2);[1,2];(1,-2) | f(x);f'(x)
        (a+b)c;a+bc;+bc | A B C;B A C;B C | Vitamin A;Vitamin | sin x;-sin x | 11/2;1 1/2
        $a<b$;$a>b$;$a \ne b$ | काल;कल;कील | ไม้;ไม่
    """):
        options = group.split(";")
        assert len(set(map(answer_key, options))) == len(options), group
        assert not repeats_an_option(quiz(*options)), group


def test_trivial_rewritings_are_one_answer():
    for group in entries("""
        Day time.;daytime;The DAY-TIME!;day - time;"Daytime" | a T-shirt;t shirt;Tshirt
        1,000;1000. | -2;−2 | $x+y$;x + y | 3 p.m.;3 PM | don't;Don’t | 2-story;2 story | 猫。;猫
        wine_glass;A wine glass | Yes, it is.;yes it is | No;no;NO | In a car;in the car
    """):
        first, *others = group.split(";")
        assert {answer_key(other) for other in others} == {answer_key(first)}, group
        if "shirt" not in group and "p.m." not in group:
            assert all(repeats_an_option(quiz(first, other)) for other in others), group


def test_the_case_of_a_symbol_counts_within_an_item():
    for group in entries("""
        AA;Aa;aa | 5 mA;5 MA | Co;CO | AaBb;AABB;aabb;Aabb | AB;Ab;aB;ab | mPa;MPa | R;r | Δ;δ
        [person1] waves;[person2] waves | XAXA;XAXa
    """):
        assert not repeats_an_option(quiz(*group.split(";"))), group
    for group in entries("Dog;dog | DOG;dog | T-shirt;t-shirt | On TV;on tv | Да;да"):
        assert repeats_an_option(quiz(*group.split(";"))), group


@given(st.text(st.sampled_from("abZ09 _.,'’-é²ß—°\ufe0f"), max_size=30))
def test_english_words_are_cut_as_stored_models_expect(text):
    plain = unicodedata.normalize("NFKC", text).casefold()
    assert words(text) == re.findall(r"\d+(?:[.,]\d+)+|\w+", plain)


def test_marks_stay_on_their_letters():
    assert words("बिल्ली कहाँ है?") == ["बिल्ली", "कहाँ", "है"]
    assert words("고양이 두 마리") == ["고양이", "두", "마리"]
    for text in ("猫がソファーにいる", "แมวนั่งบนเก้าอี้", "ແມວນັ່ງຢູ່", "ឆ្មាអង្គុយ", "ကြောင်ထိုင်နေသည်"):
        cut = words(text)
        assert "".join(cut) == text and len(cut) > 2
        assert not any(unicodedata.category(word[0]).startswith("M") for word in cut)


@pytest.mark.parametrize(
    "nouns",  # the first gives the answer away, and the second takes its place in wrong options
    ["也许 肯定 苹果 香蕉 汽车 房子 河流 森林", "อาจจะ แน่นอน แมว หมา บ้าน รถไฟ ต้นไม้ ทะเล"],
)
def test_the_audit_finds_a_word_in_text_without_spaces(nouns, write_lines):
    (tell, other, *things), rng = nouns.split(), random.Random(0)

    def option(word):
        return "".join([*rng.sample(things, 2), word, *rng.sample(things, 2)])

    options = ([option(tell if k == n % 3 else other) for k in range(3)] for n in range(90))
    rows = [quiz(*own, id=str(n), answer=n % 3).to_record() for n, own in enumerate(options)]
    assert vqa_cf.audit(write_lines(rows), fast=True).probes["answer_only"].accuracy > 95


def test_other_languages_are_named_for_each_default_model():
    def warning(question, *models):
        return language_warning([Item(id="1", question=question)], models)

    foreign = "猫在哪里？ | बिल्ली कहाँ है? | Где кошка? | Wo ist die Katze? | Où est le chat ?"
    for question in entries(foreign + "| Πού είναι η γάτα;"):
        assert "paraphrase-multilingual" in warning(question, defaults.TEXT_MODEL)
        assert warning(question, "some/other-model", None) is None
    for question in entries("Find α + β. | Is this Rio de Janeiro? | What does 猫 mean here?"):
        assert warning(question, defaults.TEXT_MODEL) is None
    for name in (defaults.ENTAILMENT_MODEL, defaults.IMAGE_MODEL, defaults.FINETUNE_MODEL):
        assert name in warning("猫在哪里？", name)
