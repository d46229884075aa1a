"""Every example and code block runs, and output that the docs show is real."""

import re
import runpy

import pytest

import polars_mvn as mvn
from docs.build_reference import reference
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run_and_links_resolve(page, elsewhere, capsys):
    names, printed, text = {}, "", page.read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "sql":
            assert eval("con.sql(query).fetchall()", names | {"query": code})
        elif language == "text":
            assert printed.split() == code.split()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.name)
def test_examples_run(example, elsewhere, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == reference()


def test_the_manual_shows_every_public_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert not [name for name in mvn.__all__ if name not in manual]


def test_ci_calls_the_readmes_test_command():
    (command,) = re.findall(
        r"^python3 .*pytest$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE
    )
    assert command in (ROOT / ".ci/run").read_text()
