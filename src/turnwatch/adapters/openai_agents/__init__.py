"""The OpenAI Agents SDK in turnwatch: import `Runner` from here instead of from `agents`.

The manual is docs/runtimes/openai-agents.md.
"""

from turnwatch.adapters import _importing

_importing.require("agents", extra="openai-agents")

try:
    from turnwatch.adapters.openai_agents._runner import Runner
except ImportError as error:
    import agents

    _importing.warn_of_release("openai-agents", f"no run is watched ({error})")

    class Runner(agents.Runner):  # type: ignore[no-redef]
        """The SDK's own."""

        @classmethod
        def with_options(cls, **options: object) -> type:
            return cls


__all__ = ["Runner"]
