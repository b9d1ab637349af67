import json

import pytest
from click.testing import CliRunner

from turnwatch.cli.install import install, uninstall
from turnwatch.runtimes.copilot_cli.install import Extension


@pytest.fixture
def settings(home):
    (home / ".copilot").mkdir()
    return home / ".copilot/settings.json"


def run(command):
    return CliRunner().invoke(command, ["copilot-cli", "--yes"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, {"enabledFeatureFlags": {"EXTENSIONS": True}, "extensions": {"mode": "load_only"}}),
        (
            '{\n\t"extensions": {\n\t\t"mode": "load_and_augment"\n\t},\n\t"url": "http://é, ]"\n}',
            {
                "extensions": {"mode": "load_and_augment"},
                "url": "http://é, ]",
                "enabledFeatureFlags": {"EXTENSIONS": True},
            },
        ),
        ('{"experimental": true}', {"experimental": True}),
        ('{"enabledFeatureFlags": {"EXTENSIONS": true}}', {"enabledFeatureFlags": {"EXTENSIONS": True}}),
    ],
)
def test_install_adds_what_is_missing_and_uninstall_removes_only_that(settings, before, after):
    if before:
        settings.write_text(before)
    assert (Extension().check().ok, run(install).exit_code, Extension().check().ok) == (False, 0, True)
    assert json.loads(settings.read_text()) == after
    assert "Already installed" in run(install).output
    assert run(uninstall).exit_code == 0
    assert (settings.read_text() if settings.exists() else None) == before
    assert list(settings.with_name("extensions").iterdir()) == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{\n  // mine\n  "theme": "dim",\n}', "`copilot config enabledFeatureFlags.EXTENSIONS true`"),
        ('{"extensions": {"mode": "disabled"}}', "`extensions.mode` turns it off"),
        ('{"extensions": {"disabledExtensions": ["user:turnwatch"]}}', "turns it off"),
        ('{"extensions": []}', "not in the form of Copilot's settings"),
        ('{"theme":', "cannot be read"),
    ],
)
def test_settings_that_cannot_be_changed_are_left_as_they_are(settings, text, reason):
    settings.write_text(text)
    done = run(install)
    assert (done.exit_code, reason in done.output) == (1, True), done.output
    assert (settings.read_text(), list(settings.parent.iterdir())) == (text, [settings])


def test_settings_with_comments_are_read_when_they_need_no_change(settings):
    settings.write_text('/* mine */ {"experimental": true, // on\n}')
    assert (run(install).exit_code, Extension().check().ok) == (0, True)


def test_an_extension_of_the_same_name_is_neither_replaced_nor_removed(settings):
    own = settings.with_name("extensions") / "turnwatch/extension.mjs"
    own.parent.mkdir(parents=True)
    own.write_text("// mine")
    assert (run(install).exit_code, run(uninstall).exit_code, own.read_text()) == (1, 0, "// mine")
