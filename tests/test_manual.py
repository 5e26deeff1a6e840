"""The code in the README and in docs/ runs, and their links lead somewhere."""

import doctest
import importlib
import re
import runpy
import shutil

import pytest

import dro_lp as dro
from tests.answers import DATA, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def find_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    shutil.copytree(DATA, tmp_path / "models" / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("temporary_directory")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, capsys):
    namespace = {"__name__": "manual"}
    for number, code in enumerate(find_code_blocks(page, "python"), 1):
        exec(compile(code, f"{page.name}, block {number}", "exec"), namespace)
    printed = capsys.readouterr().out
    assert len(namespace) > 2
    for shown in find_code_blocks(page, "output"):
        assert doctest.OutputChecker().check_output(
            f"... {shown} ...", f"< {printed} >", doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        ), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


def test_the_examples_in_docstrings_are_right():
    names = {
        name: getattr(dro, name) for name in dro.__all__ if name[0].isupper() or callable(getattr(dro, name))
    }
    sources = [path for path in (ROOT / "dro_lp").rglob("*.py") if ">>>" in path.read_text(encoding="utf-8")]
    assert sources
    for path in sources:
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert doctest.testmod(module, extraglobs=names | {"dro": dro}).failed == 0


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in dro.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_the_readme_shows_the_examples_real_output(capsys):
    runpy.run_path(ROOT / "models" / "bus_engines.py", run_name="__main__")
    shown, printed = find_code_blocks(ROOT / "README.md", "text")[0], capsys.readouterr().out
    # The gap between the methods is rounding error, which depends on the processor.
    assert re.sub(r"by \de.*", "", shown) == re.sub(r"by \de.*", "", printed)
