"""The code that runs inside Claude Code or as its child: the mod, and what `hook.py` calls.

It runs under `python -I -S`, so it may import only the standard library, `runtimes/hook_*.py` and `requests.py`.
"""
