"""Pydantic AI in turnwatch: `Agent(..., capabilities=[Watch()])`. The manual is docs/runtimes/pydantic-ai.md."""

from turnwatch.adapters import _importing

_importing.require("pydantic_ai", extra="pydantic-ai")

from turnwatch.adapters.pydantic_ai._watch import Watch  # noqa: E402

__all__ = ["Watch"]
