"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

from spark_miml import io, local, ml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("package", [ml, local, io], ids=lambda package: package.__name__)
def test_every_public_name_has_a_docstring_with_an_example(package):
    for name in package.__all__:
        text = getattr(package, name).__doc__
        assert ">>>" in text or (name.endswith("Model") and "which has an example" in text), name


def docstring_examples():
    """Of every module that has any. A file is read first, so that no other module is imported."""
    for file in sorted((ROOT / "spark_miml").rglob("*.py")):
        if ">>>" in file.read_text(encoding="utf-8"):
            module = import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
            yield from (found for found in doctest.DocTestFinder().find(module) if found.examples)


@pytest.mark.slow
@pytest.mark.parametrize("found", list(docstring_examples()), ids=lambda found: found.name)
def test_the_examples_in_docstrings_run(found, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    found.globs["spark"] = spark
    assert not any(example.options for example in found.examples)  # such as SKIP
    assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(found).failed


def test_every_param_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for name in filter(lambda name: name[0].isupper(), ml.__all__):
        assert not [param.name for param in getattr(ml, name)().params if f"`{param.name}`" not in text]


def test_every_part_of_the_model_format_is_documented():
    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    sources = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "spark_miml").rglob("*.py"))
    assert not [
        name
        for name in set(re.findall(r'^@saved\("(\w+)"', sources, re.MULTILINE))
        if f"`{name}`" not in page
    ]
