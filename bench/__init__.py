"""Benchmarks and fuzzing. docs/performance.md has the method and the current figures."""
