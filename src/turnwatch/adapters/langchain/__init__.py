"""LangChain's agents in turnwatch: `create_agent(..., middleware=[Watch()])`.

The manual is docs/runtimes/langchain.md.
"""

from turnwatch.adapters.langchain._middleware import Watch

__all__ = ["Watch"]
