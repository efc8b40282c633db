import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def unindented(text):
    return "\n".join(line.strip() for line in text.splitlines())


@pytest.mark.parametrize("page", ["airflow.md", "job-files.md"])
def test_each_example_is_an_excerpt_of_the_file_linked_before_it(page):
    text = (DOCS / page).read_text()
    examples = list(re.finditer(r"```(?:python|yaml)\n(.*?)```", text, re.DOTALL))
    assert examples
    for example in examples:
        source = re.findall(r"\]\((\.\./dags/[^)]+)\)", text[: example.start()])[-1]
        assert unindented(example[1]) in unindented((DOCS / source).read_text())
