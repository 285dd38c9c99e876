"""Every link, file, command and flag that the README and the manual name exists."""

import argparse
import re
import shlex
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest
from helpers import ROOT

from tools.wheel_hook import COMMANDS
from utils.errors import InputError

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
CALL = re.compile(rf"(?<![\w/.-])(?:({'|'.join(COMMANDS)})\.py|lookonce ({'|'.join(COMMANDS)})|-m (benchmarks\.\w+)) ")
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_PROGRAMS = {"http.server", "curl", "pip", "pytest", "torchrun"}  # which have flags of their own
OTHER_FLAGS = {"--no-deps", "--version"}  # pip's, and that of `lookonce` itself

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class ParserFound(Exception):
    pass


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def snippets(page):
    """The lines of a page's shell blocks, and its code spans."""
    blocks = [code for language, code in FENCED.findall(page.read_text("utf-8")) if not language]
    lines = [line.strip() for code in blocks for line in code.splitlines()]
    return lines + re.findall(r"`([^`\n]+)`", prose(page))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@cache
def parser_of(module):
    """A program's own parser, caught before it reads a flag."""

    def catch(parser, *_):
        raise ParserFound(parser)

    main = import_module(module).main
    with (
        mock.patch("sys.argv", [module]),
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", catch),
        pytest.raises(ParserFound) as caught,
    ):
        main()
    return caught.value.args[0]


def refusal(module, words):
    """What a program says against these words. Empty if it takes them."""
    parser = parser_of(module)
    if module not in COMMANDS:
        return " ".join(f"unknown flag {word}" for word in parser.parse_known_args(words)[1])
    try:
        parser.parse_flags(words)
    except InputError as error:
        return str(error)
    return ""


def is_flag_of(module, flag):
    if module not in COMMANDS or flag == "--help":
        return flag in parser_of(module).format_help()
    return not refusal(module, [flag]).startswith(("unknown flag", f"{flag} may be"))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}) |" not in prose(PAGES[0])] == []
    everything = "".join(map(prose, PAGES))
    assert [file.name for file in (ROOT / "docs").iterdir() if f"{file.name})" not in everything] == []


@each_page
def test_named_files_and_modules_exist(page):
    text = "\n".join(snippets(page))
    paths = re.findall(r"(?<![\w/.~-])(?:benchmarks|configs|examples|models|tests|tools|utils)/[\w./*-]*", text)
    modules = re.findall(r"-m ((?:benchmarks|tools)\.\w+)", text)
    assert [path for path in paths if not any(ROOT.glob(path))] == []
    assert [module for module in modules if not find_spec(module)] == []


@each_page
def test_commands_take_the_flags_that_they_are_shown_with(page):
    for snippet in snippets(page):
        if not (call := CALL.search(snippet)):
            continue
        module, arguments = call[call.lastindex], snippet[call.end() :].partition(" #")[0]
        assert [flag for flag in FLAG.findall(arguments) if not is_flag_of(module, flag)] == [], snippet
        if snippet.startswith(("python ", "lookonce ")) and "--help" not in arguments:  # a whole command
            assert refusal(module, shlex.split(arguments)) == "", snippet


@each_page
def test_a_flag_on_its_own_belongs_to_a_command(page):
    alone = [text for text in snippets(page) if not CALL.search(text) and OTHER_PROGRAMS.isdisjoint(text.split())]
    flags = set(FLAG.findall("\n".join(alone))) - OTHER_FLAGS
    assert [flag for flag in flags if not any(is_flag_of(command, flag) for command in COMMANDS)] == []
