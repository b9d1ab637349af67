"""One line that puts a framework's agent in turnwatch. The manual is docs/adapters.md.

Each public module here imports its own framework, and nothing else in turnwatch imports one.
"""
