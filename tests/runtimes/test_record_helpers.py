import msgspec
import pytest

from turnwatch.runtimes.decoding import known_records, provider_error


class One(msgspec.Struct, tag="one"):
    count: int = 0


class Two(msgspec.Struct, tag="two"):
    pass


def test_an_unknown_type_is_ignored_but_a_broken_known_one_is_not():
    decode = known_records(One | Two)
    assert decode(b'{"count":2,"type":"one"}') == One(2)
    assert decode(b'{"type":"three","count":[]}') is None
    with pytest.raises(msgspec.DecodeError):
        decode(b'{"type":"one","count":[]}')


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"type":"error","error":{"type":"api_error","message":"Oops"}}', ("api_error", "Oops")),
        ('{"error":{"type":"invalid_request_error","code":"invalid_api_key"}}', ("invalid_api_key", "")),
        ('{"code":429,"message":"Slow down"}', ("", "Slow down")),
        ("<html>Bad gateway</html>", ("", "")),
    ],
)
def test_provider_error(body, expected):
    assert provider_error(body) == expected
