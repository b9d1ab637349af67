"""Encoding a view for history, and copying it for the snapshot. A live one goes through this for every event."""

import msgspec
from msgspec.structs import astuple, replace

from turnwatch.core.secrets import mask_bytes
from turnwatch.core.view import CallEnd, View

_encode = msgspec.json.Encoder().encode
_decode_view = msgspec.json.Decoder(View).decode
_decode_ids = msgspec.json.Decoder(list[str]).decode


class _PastCalls(msgspec.Struct, gc=False, omit_defaults=True):
    """The fields of a view that change only when a call ends. They are most of it, and their items are frozen."""

    finished_calls: list[str] = []
    call_ends: list[CallEnd] = []
    call_results: list[int] = []


class EncodedView(msgspec.Struct, gc=False):
    """A view as it is stored, but for masking."""

    state: bytes
    to_search: bytes  # all of `state` that may hold a secret
    copy: View  # equal to `state`, and never changed


class ViewEncoder:
    """Encodes the successive states of one view, and its past calls only when they have changed."""

    def __init__(self) -> None:
        self._past = _PastCalls()
        self._ending = b"}"  # of the state, with those fields
        self._ids_with_secret = b""

    def encode(self, view: View) -> EncodedView:
        if _PastCalls(view.finished_calls, view.call_ends, view.call_results) != self._past:
            self._take_past_calls(view)
        rest = _encode(replace(view, finished_calls=[], call_ends=[], call_results=[]))
        # Structs check no types until they are read back, and by then a decoder's slip would look like damage.
        copy = _decode_view(rest)
        copy.finished_calls, copy.call_ends, copy.call_results = astuple(self._past)
        return EncodedView(rest[:-1] + self._ending, rest + self._ids_with_secret, copy)

    def _take_past_calls(self, view: View) -> None:
        ids = _encode(view.finished_calls)  # the only part that is the agent's text
        _decode_ids(ids)
        self._ids_with_secret = b"" if mask_bytes(ids) is ids else ids
        self._past = _PastCalls(view.finished_calls[:], view.call_ends[:], view.call_results[:])
        fields = _encode(self._past)
        self._ending = b"}" if fields == b"{}" else b"," + fields[1:]
