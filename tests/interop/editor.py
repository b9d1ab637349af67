"""Stands in for an editor: the official ACP SDK as a client, with calls that block or give a future."""

import asyncio
import contextlib
import threading

import acp

from tests.support.waiting import wait_for


class Editor:
    """Starts `command` as its agent. Its user answers no dialog unless the test does."""

    def __init__(self, command, env, project):
        self.project = project
        self.updates, self.dialogs, self.received, self._sent = [], [], [], []
        self._spawn = acp.spawn_agent_process(
            self,
            *command,
            env=env,
            cwd=project,
            transport_kwargs={"limit": 1 << 24},
            observers=[self._observe],
        )
        self._stack = contextlib.AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.agent, self.process = self._soon(self._stack.enter_async_context(self._spawn)).result()
        self._soon(self.agent.initialize(protocol_version=1)).result()
        return self

    def __exit__(self, *_):
        self._soon(self._stack.aclose()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _soon(self, call):
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    def _observe(self, event):
        (self.received if event.direction == "incoming" else self._sent).append(event.message)

    def new_session(self):
        return self._soon(self.agent.new_session(cwd=str(self.project))).result().session_id

    def load_session(self, session):
        self._soon(self.agent.load_session(cwd=str(self.project), session_id=session)).result()

    def prompt(self, session, text):
        """Sends it, and returns a future of the turn's stop reason."""
        blocks, before = [acp.schema.TextContentBlock(type="text", text=text)], len(self._sent)

        async def turn():
            return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason

        ending = self._soon(turn())
        wait_for(
            lambda: ending.done() or any(m.get("method") == "session/prompt" for m in self._sent[before:])
        )
        return ending

    def choose(self, kind):
        """Answers the dialog that is open."""
        options, choice = wait_for(lambda: self.dialogs)[0]
        option = next(option.option_id for option in options if option.kind == kind)
        self._loop.call_soon_threadsafe(choice.set_result, option)

    # What the agent calls

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        dialog = options, self._loop.create_future()
        self.dialogs.append(dialog)
        try:
            outcome = acp.schema.AllowedOutcome(outcome="selected", option_id=await dialog[1])
            return acp.RequestPermissionResponse(outcome=outcome)
        finally:
            self.dialogs.remove(dialog)
