"""The manual's links lead somewhere, and it names all that is public."""

import re

import pytest

import gpuprof_nb as gp
from gpuprof_nb._frontends.magic.flags import help_text
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.schema import RECORDED
from gpuprof_nb._session.registry import known_metrics, known_sets
from tests.docs.pages import DOCS, PAGES, README, prose


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(README)))
    assert linked == {page.name for page in DOCS.glob("*.md")}


@pytest.mark.parametrize("table", RECORDED)
def test_the_file_format_lists_each_tables_columns(table):
    assert re.search(rf"\| `{table}` \| {', '.join(SCHEMAS[table])}(\.| \|)", prose(DOCS / "formats.md"))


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
