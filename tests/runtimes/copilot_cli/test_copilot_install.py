import json

import pytest
from click.testing import CliRunner

from turnwatch.cli.install import install, uninstall
from turnwatch.runtimes.copilot_cli import jsonc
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
    assert list(settings.parent.iterdir()) == ([settings] if before else [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"enabledFeatureFlags": {"EXTENSIONS": null}}', "is null"),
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


@pytest.mark.parametrize(
    "before",
    [
        "{}",
        '{"theme":"dim","allowedUrls":["a","b"],"ratio":1.50}',
        '\ufeff{\r\n    "theme": "dim"\r\n}\r\n',
        '// {mine}\n{ // first\n  /* "extensions": 1, */\n  "url": "http://a", // why\n}\n',
        '{\n  "extensions": {},\n  "enabledFeatureFlags": {\n    "OTHER": true\n  }\n}\n',
        "{\n  // nothing yet\n}\n",
    ],
)
def test_settings_as_people_save_them_come_back_byte_for_byte(settings, home, before):
    kept = home / "dotfiles.json"
    kept.write_bytes(before.encode())
    settings.symlink_to(kept)
    assert run(install).exit_code == 0
    text = kept.read_bytes().decode()
    values = jsonc.parse(text)
    assert (values["enabledFeatureFlags"]["EXTENSIONS"], values["extensions"]) == (
        True,
        {"mode": "load_only"},
    )
    assert text.count("\r\n") == (text.count("\n") if "\r" in before else 0)
    assert run(uninstall).exit_code == 0
    assert (kept.read_bytes().decode(), settings.is_symlink()) == (before, True)


@pytest.mark.parametrize(
    ("edited", "left"),
    [
        (
            '{\n  "theme": "dim", // mine\n  "enabledFeatureFlags": {"EXTENSIONS": true}}',
            '{\n  "theme": "dim" // mine\n  }',
        ),
        (
            '{"extensions": {"mode": "disabled"}, "enabledFeatureFlags": {"A": true, "EXTENSIONS": true}}',
            '{"extensions": {"mode": "disabled"}, "enabledFeatureFlags": {"A": true}}',
        ),
    ],
)
def test_uninstall_keeps_what_the_user_has_written_since(settings, edited, left):
    run(install)
    settings.write_text(edited)
    assert (run(uninstall).exit_code, settings.read_text()) == (0, left)


def test_an_extension_of_the_same_name_is_neither_replaced_nor_removed(settings):
    own = settings.with_name("extensions") / "turnwatch/extension.mjs"
    own.parent.mkdir(parents=True)
    own.write_text("// mine")
    assert (run(install).exit_code, run(uninstall).exit_code, own.read_text()) == (1, 0, "// mine")
