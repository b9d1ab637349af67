"""The OpenAI Agents SDK in turnwatch: import `Runner` from here instead of from `agents`.

The manual is docs/runtimes/openai-agents.md.
"""

from turnwatch.adapters.openai_agents._runner import Runner

__all__ = ["Runner"]
