"""The tabs of steps, modules and operators."""

import pytest
from playwright.sync_api import expect

from tests.analysis.framework.loops import profile_of

pytestmark = pytest.mark.browser


def test_a_loop_opens_at_its_steps_and_has_its_modules_and_operators(offline, tmp_path):
    profile_of(warm_up_ms=30).export(tmp_path / "loop.html")
    offline.goto((tmp_path / "loop.html").as_uri())
    sheet = offline.locator(".gpuprof-sheet")
    expect(sheet.locator("td:first-child")).to_have_text(["train warm-up", "train"])
    expect(sheet.get_by_title("step 3: 20 ms")).to_be_visible()
    offline.get_by_role("tab", name="Modules").click()
    expect(sheet.locator("td:first-child")).to_have_text(["(model)", "body", "head"])
    offline.get_by_role("tab", name="Operators").click()
    expect(sheet.locator("td").first).to_have_text("aten::mm")
    expect(sheet).to_contain_text("from a sample of 1 of 6")
