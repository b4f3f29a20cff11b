"""The manual's samples run, its links lead somewhere, and it names all that is public."""

import re
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._frontends.magic.flags import help_text
from gpuprof_nb._model.tables import SCHEMAS
from gpuprof_nb._session.registry import known_metrics, known_sets
from tests.kernel import running_kernel

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def cells(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readmes_sample_and_the_first_guide_run_as_pasted(any_opencl, tmp_path):
    with running_kernel(tmp_path) as kernel:
        for cell in cells(README):
            kernel.run(cell).raise_on_error()
        # Whether the loop's own line has a row depends on where the host's samples fell.
        by_line = "{}.by_line().query('launches + copies > 0').sort_values('line')"
        by_line += "[['line', 'launches', 'copies']].values.tolist()"
        assert kernel.value(by_line.format("before")) == "[[3, 4000, 0], [4, 0, 2000]]"
        assert kernel.value(by_line.format("after")) == "[[3, 4000, 0], [4, 0, 1]]"
        for cell in cells(DOCS / "slow-cell.md"):
            kernel.run(cell).raise_on_error()
    assert gp.load(tmp_path / "after.gpuprof").summary()["calls"].sum() == 4001


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(README)))
    assert linked == {page.name for page in DOCS.glob("*.md")}


def test_every_public_name_is_documented():
    names = {
        *gp.__all__,
        *(name for owner in (gp.Profile, gp.Session) for name in vars(owner) if not name.startswith("_")),
        *(column for columns in SCHEMAS.values() for column in columns),
        *(metric.name for metric in known_metrics()),
        *known_sets(),
        *re.findall(r"--[a-z-]+", help_text()),
    }
    manual = "\n".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    assert [name for name in names if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", manual)] == []
