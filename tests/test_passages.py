"""Passages and mixing. The texts are invented."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reranker.models.mixing import mix
from reranker.models.passages import MAX_SEARCHED, PASSAGE, WHOLE_TEXT, best_passage

FILLER = "This is how the rest of the page goes on. "


def page(*parts, gap=100):
    return (FILLER * gap).join(["", *parts, ""])


def test_a_short_text_is_whole():
    text = " x" * (WHOLE_TEXT // 2)
    assert best_passage("y", text) == text


@pytest.mark.parametrize("query", ["zebra", "", "?!", "(.*["])
def test_a_page_without_a_match_gives_its_start(query):
    passage = best_passage(query, "First words. " + page())
    assert passage.startswith("First words.") and PASSAGE - 30 <= len(passage) <= PASSAGE


@pytest.mark.parametrize(
    ("query", "sentence"),
    [
        ("how is the password reset", "Reset a password in the settings. "),
        ("rotating keys", "Each key is rotated monthly. "),
        ("CAFÉ", "Un café noir. "),
        ("пароль", "Новый Пароль. "),
        ("如何重置密码", "在设置中重置密码。"),
        ("max_connections", "Raise max_connections first. "),
        ("पासवर्ड", "अपना पासवर्ड बदलें. "),
    ],
)
def test_the_matching_sentence_is_found(query, sentence):
    assert sentence.strip() in best_passage(query, page(sentence))


def test_several_words_beat_one_word_repeated():
    assert "expires" in best_passage("token expires", page("A token. " * 30, "The token expires. "))


def test_the_inside_of_a_word_is_no_match():
    assert "A cat sat" in best_passage("cat", page("Concatenate a catalog of bobcats. ", "A cat sat. "))


def test_letters_that_grow_in_lower_case_do_not_move_the_passage():
    assert "zebra" in best_passage("zebra", "İ" * 5000 + page("A zebra. "))


@given(st.integers(0, 6000))
def test_a_match_is_found_wherever_it_is(at):
    text = "ab " * 2000
    passage = best_passage("zebra", f"{text[:at]} zebra {text[at:]}")
    assert "zebra" in passage and len(passage) > PASSAGE / 2


@given(st.text(), st.text(min_size=1))
def test_a_passage_is_a_bounded_part_of_the_page(query, piece):
    text = (piece + query) * (WHOLE_TEXT // len(piece) + 1)
    passage = best_passage(query, text)
    assert passage in text and len(passage) <= PASSAGE


def test_a_huge_page_is_searched_up_to_the_limit():
    half = FILLER * (MAX_SEARCHED // 2 // len(FILLER))
    assert "zebra" in best_passage("the zebra", half + "A zebra. " + half)
    assert "zebra" not in best_passage("the zebra", half * 3 + "A zebra. ")


def test_mixing_weighs_z_scores_whatever_their_scale():
    assert mix([1, 3], [20, 10]) == pytest.approx([-0.4, 0.4])
    assert mix([1e300, 3e300], [2e-300, 1e-300], weight=0.25) == pytest.approx([0.5, -0.5])


def test_equal_scores_leave_the_order_to_the_other_side():
    assert mix([0.1] * 3, [3, 2, 1]) == pytest.approx(0.3 * np.array([1.5**0.5, 0, -(1.5**0.5)]))
    assert mix([5], [2]).tolist() == [0]
    assert mix([], []).tolist() == []
