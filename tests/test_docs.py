"""Runs the Python examples of each page in order, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [name for name, code in EXAMPLES.items() if code])
def test_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(EXAMPLES[page])
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
