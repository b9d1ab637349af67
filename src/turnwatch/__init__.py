"""A terminal monitor for AI agents. Of its Python modules, only `turnwatch.emit` is public."""
