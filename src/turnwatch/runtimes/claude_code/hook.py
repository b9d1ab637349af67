"""What Claude Code runs: `python -I -S hook.py STATE_FOLDER` for a hook, and with `--mod ACTION...` for the mod.

Users' settings hold this file's path. Claude Code waits for most hooks, so it imports next to nothing.
"""

import json
import os
import sys


def main(state: str) -> None:
    from turnwatch.runtimes.claude_code.addon.notes import Notes

    event = json.loads(sys.stdin.buffer.read())
    name, notes = event["hook_event_name"], Notes(state, event["session_id"])
    # A sub-agent's window and compactions are not the session's, but it asks in the session's terminal.
    if not (event.get("agent_id") and event.get("agent_type")):
        if window := (event.get("context_window") or {}).get("context_window_size"):
            notes.write("usage", context_limit=window)
        if name == "PreCompact":
            notes.end_compaction("cancelled")
            notes.write("compaction_started", trigger="manual" if event.get("trigger") == "manual" else "")
        elif name == "PostCompact":
            notes.end_compaction("ok")
        elif name == "StopFailure" and event.get("agent_id"):  # a compaction runs as an agent with no type
            notes.end_compaction("failed")
    if name == "PermissionRequest":
        from turnwatch.runtimes.claude_code.addon.permission import relay_request

        relay_request(event, state, notes)


if __name__ == "__main__":
    _folder = os.path.dirname(os.path.abspath(__file__))
    sys.path.append(os.path.abspath(f"{_folder}/../../.."))
    from turnwatch.runtimes.hook_files import skip_init

    skip_init("turnwatch.runtimes.claude_code", _folder)
    if sys.argv[2:3] == ["--mod"]:
        from turnwatch.runtimes.claude_code.addon.mod_bridge import serve

        serve(sys.argv[1], sys.argv[3:])
    else:
        main(sys.argv[1])
