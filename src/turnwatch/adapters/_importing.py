"""What an adapter does when its framework is absent, or is a release that lacks something."""

import importlib.util
from functools import cache

from turnwatch.emit._values import log


def require(module: str, extra: str) -> None:
    """Raises ModuleNotFoundError, with the way to install it, unless the framework is there."""
    found = importlib.util.find_spec(module)
    if found is None or found.origin is None:  # a folder of the user's may well be called `agents`
        message = f"No module named {module!r}. This adapter needs it: pip install 'turnwatch[{extra}]'"
        raise ModuleNotFoundError(message, name=module)


@cache
def warn_of_release(extra: str, consequence: str) -> None:
    """Says it once."""
    log.warning(
        "turnwatch does not know this release of %s, so %s. Try: pip install --upgrade 'turnwatch[%s]'",
        extra,
        consequence,
        extra,
    )
