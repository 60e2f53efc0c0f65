"""The examples in docstrings run as tests, with `wh` and `np` defined, in a scratch folder that has `examples/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import wonham as wh


@pytest.fixture(autouse=True)
def _for_docstrings(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(np=np, wh=wh)
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(Path(__file__).parent / "examples", folder / "examples")
        request.getfixturevalue("monkeypatch").chdir(folder)


collect_ignore = ["src/wonham/__main__.py"]
