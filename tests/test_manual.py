import re
import tomllib
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import cflenv
from cflenv.experiments.reference import settings_page

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_the_page_of_settings_is_current():
    assert (ROOT / "docs/settings.md").read_text("utf-8") == settings_page.page(), (
        "run: python -m cflenv.experiments.reference > docs/settings.md"
    )


def test_a_nested_default_is_shown_with_its_settings():
    (shown,) = re.findall(r"^\| `payload` \| `(.*?)` \|", settings_page.page(), re.M)
    attack = tomllib.loads(f'kind = "adaptive"\npayload = {shown}')
    assert cflenv.Attack.build(attack) == cflenv.Attack.build({"kind": "adaptive"})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vehicles = "".join(f'<vehicle id="{name}" x="0" y="0"/>' for name in ("bus", "car2", "car10"))
    steps = "".join(f'<timestep time="{time}">{vehicles}</timestep>' for time in range(61))
    Path("city.fcd.xml").write_text(f"<fcd-export>{steps}</fcd-export>")
    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda model, steps, **rest: learn(model, 1, **rest))
    names = {"__name__": f"manual_{page.stem}"}
    for code in blocks(page, "python"):
        exec(code, names)
    for text in blocks(page, "toml"):
        Path("example.toml").write_text(text, "utf-8")
        cflenv.load_scenario("example.toml")
