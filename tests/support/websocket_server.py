"""A small WebSocket server on loopback or a Unix socket."""

import contextlib
import socket
import socketserver
import threading

from wsproto import ConnectionType, WSConnection, events


class Peer:
    """One client of the server."""

    def __init__(self, connection):
        self._socket = connection
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._sending = threading.Lock()

    def emit(self, event):
        with self._sending:
            self._socket.sendall(self._protocol.send(event))

    def send(self, text):
        self.emit(events.TextMessage(text))

    def drop(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def messages(self):
        """Accepts the client and answers its pings. Yields None once it is accepted, then each text."""
        while data := self._socket.recv(1 << 16):
            self._protocol.receive_data(data)
            for event in self._protocol.events():
                if isinstance(event, events.Request):
                    self.emit(events.AcceptConnection())
                    yield None
                elif isinstance(event, events.Ping):
                    self.emit(event.response())
                elif isinstance(event, events.TextMessage):
                    yield event.data


@contextlib.contextmanager
def serving(serve, unix_socket=None):
    """Calls `serve(peer)` in a thread for each client, and yields the server's URL."""
    peers = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            peers.append(peer := Peer(self.request))
            with contextlib.suppress(ConnectionError):
                serve(peer)

    if unix_socket:
        server, url = socketserver.ThreadingUnixStreamServer(str(unix_socket), Handler), "ws://localhost/"
    else:
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        url = f"ws://127.0.0.1:{server.server_address[1]}"
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield url
    finally:
        server.shutdown()
        for peer in peers:
            peer.drop()
        server.server_close()
