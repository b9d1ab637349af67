import time


def wait_for(condition, what="", timeout=60):
    """Return the first true value of `condition()`. The timeout only ends a test that would hang."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what or condition}")
        time.sleep(0.02)
