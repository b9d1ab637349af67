"""No module imports itself, however indirectly. Late and type-only imports count."""

import subprocess
import sys
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

from turnwatch.runtimes import registry


def circle_in(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


@pytest.fixture(scope="module")
def imports():
    """The private modules of `emit` name each other's types, so they count as one."""
    graph, found = grimp.build_graph("turnwatch", cache_dir=None), {}

    def unit(module):
        return "turnwatch.emit._*" if module.startswith("turnwatch.emit._") else module

    for module in graph.modules:
        imported = set(map(unit, graph.find_modules_directly_imported_by(module)))
        found.setdefault(unit(module), set()).update(imported - {unit(module)})
    return found


def test_there_is_no_import_circle(imports):
    assert circle_in(imports) is None


@pytest.mark.parametrize(
    ("importer", "imported"),
    [("cli.watch", "cli.demo"), ("runtimes.api", "channels.feed")],
    ids=["late", "type-only"],
)
def test_one_would_be_seen(imports, importer, imported):
    assert circle_in(imports | {f"turnwatch.{imported}": {f"turnwatch.{importer}"}})


def test_a_command_imports_no_decoder_of_an_agent_that_has_left_no_file():
    program = (
        "import sys; from turnwatch.monitor.engine import Monitor; Monitor().catch_up(); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    decoders = [format.decoder.__module__ for format in registry.formats().values()]
    assert "turnwatch.runtimes.codex" in imported
    assert not [name for name in decoders if name in imported]
