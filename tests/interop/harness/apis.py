"""Writes a script's steps in the model APIs that the runtimes speak."""

import json
import uuid

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def error_body(fail):
    """One body that is both Anthropic's shape and OpenAI's."""
    usual = "api_error" if fail.status >= 500 else "invalid_request_error"
    error = {"type": fail.type or _ERROR_TYPES.get(fail.status, usual), "message": fail.message}
    return {"type": "error", "error": error | ({"code": fail.code} if fail.code else {})}


class Responses:
    """OpenAI Responses."""

    name = "responses"

    def whole(self, reply, model):
        items = [self._call(call) for call in reply.calls]
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"type": "message", "role": "assistant", "content": content}
            items.insert(0, message | {"id": _new_id("msg")})
        usage = {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        return {"id": _new_id("resp"), "model": model, "output": items, "usage": usage}

    def stream(self, reply, model):
        response = self.whole(reply, model)
        yield {"type": "response.created", "response": {"id": response["id"]}}
        for item in response["output"]:
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}

    def _call(self, call):
        if isinstance(call.arguments, str):
            item = {"type": "custom_tool_call", "input": call.arguments}
        else:
            item = {"type": "function_call", "arguments": json.dumps(call.arguments)}
        item |= {"id": _new_id("fc"), "call_id": _new_id("call"), "name": call.name}
        return item | ({"namespace": call.namespace} if call.namespace else {})


class Compact:
    """OpenAI's `responses/compact`. The reply's text stands for the encrypted summary."""

    name = "compact"

    def whole(self, reply, model):
        item = {"type": "compaction", "id": _new_id("cmp"), "encrypted_content": reply.text}
        return Responses().whole(reply, model) | {"object": "response.compaction", "output": [item]}


class Messages:
    """Anthropic Messages."""

    name = "messages"

    def whole(self, reply, model):
        blocks = [{"type": "text", "text": reply.text}] if reply.text else []
        blocks += [
            {"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": call.arguments}
            for call in reply.calls
        ]
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
        }

    def stream(self, reply, model):
        message = self.whole(reply, model)
        usage = message["usage"] | {"output_tokens": 1}
        start = message | {"content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": start}
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"]},
            "usage": {"output_tokens": reply.output_tokens},
        }
        yield {"type": "message_stop"}


class Chat:
    """OpenAI chat completions."""

    name = "chat"

    def whole(self, reply, model):
        message = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [self._call(*numbered) for numbered in enumerate(reply.calls)]
        reason = "tool_calls" if reply.calls else "stop"
        return {
            "id": _new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": reply.input_tokens,
                "completion_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def stream(self, reply, model):
        completion = self.whole(reply, model) | {"object": "chat.completion.chunk"}
        usage = completion.pop("usage")
        choice = completion["choices"][0]
        calls = choice["message"].pop("tool_calls", [])
        for delta in [choice["message"], *({"tool_calls": [call]} for call in calls)]:
            yield completion | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield completion | {"choices": [end], "usage": usage}
        yield "[DONE]"

    def _call(self, index, call):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        return {"index": index, "id": _new_id("call"), "type": "function", "function": function}


class Gemini:
    """Google's generateContent."""

    name = "gemini"

    def whole(self, reply, model):
        parts = [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.calls]
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": reply.input_tokens,
                "candidatesTokenCount": reply.output_tokens,
                "totalTokenCount": reply.input_tokens + reply.output_tokens,
            },
        }

    def stream(self, reply, model):
        yield self.whole(reply, model)


BY_PATH = {
    "/v1/responses/compact": Compact(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    "/v1/chat/completions": Chat(),
}


def for_path(path):
    """Google's has the model in the path, and whether to stream."""
    return Gemini() if path.endswith((":generateContent", ":streamGenerateContent")) else BY_PATH.get(path)
