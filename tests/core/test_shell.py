"""Suggested commands can be pasted into the user's shell."""

import shlex
import sys

import pytest
from hypothesis import given, strategies

from utils.core.shell import shell_join, shell_quote


@given(strategies.lists(strategies.text(strategies.characters(exclude_characters="\0"))))
def test_a_posix_shell_reads_back_the_same_words(words):
    assert shlex.split(shell_join(words)) == words


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"runs\train\exp\weights\best.safetensors", r"runs\train\exp\weights\best.safetensors"),
        (r"C:\Users\Ana Maria\runs", r'"C:\Users\Ana Maria\runs"'),
        (r"R&D\cats(2)", r'"R&D\cats(2)"'),
        ("my runs\\", r'"my runs\\"'),
        ("it's=0.3", '"it\'s=0.3"'),
        ("0,1", '"0,1"'),
        ('6" nail=0.4', '"6"" nail=0.4"'),
        ("", '""'),
    ],
)
def test_windows_gets_double_quotes_and_only_where_needed(word, typed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        quoted = shell_quote(word)
    assert quoted == typed
