"""The screen. It pulls snapshots from the monitor, and draws only the lines that changed."""
