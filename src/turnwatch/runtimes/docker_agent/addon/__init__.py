"""What `hook.py` runs. The agent waits for it, under `python -I -S`.

So it imports only the standard library and `runtimes/hook_*.py`, and whatever is slow to import only where needed.
"""
