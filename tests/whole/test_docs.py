"""Runs every example of the README and the manual, page by page, in a scratch folder that holds examples/.

`pycon` blocks are doctests and `python` blocks must run; a page's blocks share their names. In `console` blocks each
`$` line goes to the shell and must print exactly what follows it. A `toml` block that holds a whole model must
load. Other kinds of block are not run.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from places import ROOT

import wonham as wh

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_session(source, names, page, line):
    test, report = doctest.DocTestParser().get_doctest(source, names, page.name, str(page), line), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    names.update(test.globs)


def run_commands(source):
    assert source.startswith("$ ")
    ours = f'wonham() {{ {shlex.quote(sys.executable)} -m wonham "$@"; }}'
    for command, expected in COMMAND.findall(source):
        done = subprocess.run(["bash", "-c", f"{ours}; {command}"], capture_output=True, encoding="utf-8")
        assert (done.stdout + done.stderr if done.returncode else done.stdout) == expected, f"{command}\n{done.stderr}"


@each_page
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"), prepend=os.pathsep)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        (kind, source), line = block.groups(), text.count("\n", 0, block.start(2))
        if kind == "pycon":
            run_session(source, names, page, line)
        elif kind == "python":
            exec(compile("\n" * line + source, page, "exec"), names)
        elif kind == "console":
            run_commands(source)
        elif kind == "toml" and "[emission]" in source:
            Path("block.toml").write_text(source, encoding="utf-8")
            wh.load("block.toml")


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    assert set(re.findall(r"^::: wonham\.(\w+)$", pages, re.MULTILINE)) == set(wh.__all__)


def test_the_architecture_names_every_layer_in_order():
    contract, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    named = re.findall(r"`(\w+)/?`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert named == re.findall(r"\w+", " ".join(contract["layers"]))
