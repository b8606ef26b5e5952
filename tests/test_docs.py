"""Each page's Python blocks run in order, as one script, as a reader would run them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(?:python|py)\b[^\n]*\n(.*?)^ *```", re.M | re.S)


def script(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return "\n".join(map(textwrap.dedent, blocks))


PAGES = [ROOT / "README.md", *filter(script, sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    assert script(page), f"{page.name} has no example"
    (tmp_path / "example.py").write_text(script(page), encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "Agg", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
