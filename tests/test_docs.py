"""The docs' examples run, their commands parse, their links lead somewhere, and every config key is explained."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from mwrjax.cli.main import run
from mwrjax.cli.parsing import parse
from mwrjax.components import values_of
from mwrjax.config.loading import resolved
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mwrjax ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for name, *arguments in commands(page):
        if name == "simulate":
            name = f"{name} {arguments.pop(0)}"
        given = parse(name, [each for each in arguments if each != "--helpfull"], "--helpfull" in arguments)
        if name == "train" and given.config and not given.plugin:
            assert resolved(given.config, given.overrides).task in ("classify", "detect")
    assert [link for link in re.findall(r"\]\(([\w./-]+)", page.read_text()) if not (page.parent / link).exists()] == []


def test_every_config_key_is_explained():
    text = (ROOT / "docs/configuration.md").read_text()
    keys = {key for name in ("ms_informer", "cnn1d", "ccla") for key in values_of(resolved(name))}
    assert [key for key in keys if not re.search(rf"[`.]{key.rpartition('.')[2]}`", text)] == []


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/python.md", "python")), names := {})
    np.testing.assert_allclose(np.asarray(names["weights"]).sum(3), 1, atol=1e-5)
    assert names["classifier"].score(names["X"][350:], names["labels"][350:]) > 0.5


def test_a_users_own_augmentation_and_encoder_are_swept_against_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in zip(("mine.py", "my_sweep.py"), blocks("docs/ablations.md", "python"), strict=True):
        (tmp_path / name).write_text(code)
    assert run(commands("docs/ablations.md")[-1]) == 0
    results = pd.read_csv("runs/mine/results.csv")
    assert results.idea.tolist() == ["default", "default", "drift", "drift", "patches", "patches"]
    assert results.test_accuracy.min() > 1 / 7
