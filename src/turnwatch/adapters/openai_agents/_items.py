"""Reading the SDK's items, which are mappings or objects by turns."""

from collections.abc import Mapping
from typing import Any

from agents import Agent, RunConfig, ToolApprovalItem
from agents.models import get_default_model

from turnwatch.adapters._approvals import Asked


def field(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def id_of(session: object) -> object:
    try:
        return field(session, "session_id")
    except ValueError:  # an `OpenAIConversationsSession` has none until its first run
        return None


def tool_of(call: object) -> str:
    return str(field(call, "name") or field(call, "type").removesuffix("_call"))


def arguments_of(call: object) -> object:
    given = (field(call, name) for name in ("arguments", "input", "action", "actions", "operation"))
    found = next((value for value in given if value is not None), None)
    return found.model_dump(exclude_none=True) if found and hasattr(found, "model_dump") else found


def asked_by(item: ToolApprovalItem) -> Asked:
    tool = item.qualified_name or tool_of(item.raw_item)
    return Asked(item.call_id or field(item.raw_item, "id"), tool, arguments_of(item.raw_item))


def prompt_in(input: object) -> str | None:
    if not isinstance(input, list):
        return input if isinstance(input, str) else None
    if not input or field(input[-1], "role") != "user":
        return None
    content = field(input[-1], "content")
    return (
        content if isinstance(content, str) else "\n".join(filter(None, (field(p, "text") for p in content)))
    )


def model_of(agent: Agent[Any], config: RunConfig | Mapping[str, Any] | None) -> str:
    model = field(config, "model") or agent.model or get_default_model()
    return model if isinstance(model, str) else str(getattr(model, "model", ""))
