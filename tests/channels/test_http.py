import socket

import pytest

from turnwatch.channels.http import Endpoint, HttpError


def test_only_a_request_that_was_sent_times_out_so_that_its_action_is_not_called_failed():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        endpoint = Endpoint(f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(HttpError) as refused:
            endpoint.request("POST", "/abort")
        assert not isinstance(refused.value, TimeoutError)
        server.listen()
        with pytest.raises(TimeoutError, match="no answer"):
            endpoint.request("POST", "/abort", timeout=0.01)
