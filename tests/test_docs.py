import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from turnwatch.cli import turnwatch
from turnwatch.config import Config, config_path, load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "tests/interop/README.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_commands_that_the_docs_show_are_accepted():
    blocks = [
        block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    shown = [
        shlex.split(line, comments=True)
        for block in blocks
        for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [
        words[1:] for words in shown if words[:1] == ["turnwatch"] and not {"|", ">", "&"} & set(words)
    ]
    assert len(commands) > 10
    for arguments in commands:
        context = click.Context(turnwatch)
        named = arguments and turnwatch.get_command(context, arguments[0])
        command = named or turnwatch.get_command(context, "watch")
        command.make_context(command.name, arguments[1:] if named else arguments)


def test_the_error_codes_page_is_current():
    made = subprocess.run([sys.executable, ROOT / "scripts/error_codes.py"], capture_output=True, text=True)
    assert made.stdout == (ROOT / "docs/errors.md").read_text(), "run `make docs`"


def test_the_config_that_the_docs_call_the_default_is():
    config_path().parent.mkdir(parents=True)
    config_path().write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)[1]
    )
    assert load_config() == Config()
