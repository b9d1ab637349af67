"""Events, error codes, the session fold and findings. Pure: no I/O, and time is passed in."""
