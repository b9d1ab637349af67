"""The engine: finds sources, ingests them, hands out snapshots and carries out actions."""
