import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize(
    "page", ["python.md", "scans.md", "conv.md", "compile.md", "export.md", "troubleshooting.md"]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    (tmp_path / "examples.py").write_text("\n".join(examples))  # TorchScript reads the source.
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(tmp_path / "examples.py"))
