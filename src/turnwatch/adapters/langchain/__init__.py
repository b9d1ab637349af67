"""LangChain's agents in turnwatch: `create_agent(..., middleware=[Watch()])`.

The manual is docs/runtimes/langchain.md.
"""

from turnwatch.adapters import _importing

_importing.require("langchain", extra="langchain")

try:
    from turnwatch.adapters.langchain._middleware import Watch
except ImportError as error:
    from langchain.agents.middleware import AgentMiddleware

    _importing.warn_of_release("langchain", f"no run is watched ({error})")

    class Watch(AgentMiddleware):  # type: ignore[no-redef]
        """Does nothing."""

        def __init__(self, **options: object) -> None:
            super().__init__()


__all__ = ["Watch"]
