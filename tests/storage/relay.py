"""A proxy in front of a test's own PostgreSQL server."""

import socket
import threading
from contextlib import suppress


class Relay:
    """A proxy on loopback that can end one connection at a commit, before the server has it or after."""

    def __init__(self, host, port):
        self._server, self.cut = (host, int(port)), None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._server)
                mute = threading.Event()
                threading.Thread(target=self._up, args=(client, server, mute), daemon=True).start()
                threading.Thread(target=self._down, args=(client, server, mute), daemon=True).start()

    def _up(self, client, server, mute):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if self.cut and data.endswith(b"COMMIT\0"):
                    when, self.cut = self.cut, None
                    if when == "before":
                        break
                    mute.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _down(self, client, server, mute):
        with client, server, suppress(OSError):
            while (data := server.recv(1 << 20)) and not mute.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
