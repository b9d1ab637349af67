"""The source of an agent's extension, as the one plain file that is installed."""

import re
from pathlib import Path

_SHARED = Path(__file__).with_name("reporting.js")
_ITS_IMPORT = re.compile(rf'^import .* from "\.\./{re.escape(_SHARED.name)}";\n', re.MULTILINE)
_MODULE_SYNTAX = re.compile(r"^import .*\n|^export ", re.MULTILINE)


def extension_source(path: Path) -> str:
    """With the code of reporting.js in place of its import."""
    shared = _MODULE_SYNTAX.sub("", _SHARED.read_text(encoding="utf-8").partition("\n\n")[2])
    return _ITS_IMPORT.sub(lambda _: shared, path.read_text(encoding="utf-8"))
