from turnwatch.runtimes.native.decode import NativeDecoder


def test_an_error_with_only_a_status_is_coded():
    *_, error = NativeDecoder("agent.jsonl").decode(b'{"type":"error","http_status":429}')
    assert (error.code, error.inferred) == ("llm.rate_limit", False)
