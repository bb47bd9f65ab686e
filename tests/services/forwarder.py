"""A loopback port that stands for a host name: pointing it elsewhere leaves the open connections where they are."""

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.services.process import HOST


class Forwarder(socketserver.ThreadingTCPServer):
    """New connections go to the port `target`."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, target: int) -> None:
        super().__init__((HOST, 0), _Relay)
        self.target, self.port, self.closed = target, self.server_address[1], False
        self.connections = 0
        self.requests: list[bytes] = []
        """This holds what clients have sent, as it arrived."""


class _Relay(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        self.server.connections += 1
        with suppress(OSError), socket.create_connection((HOST, self.server.target)) as upstream:
            other, poll = {self.request: upstream, upstream: self.request}, select.poll()
            ends = {end.fileno(): end for end in other}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                poll.register(end, select.POLLIN)
            while not self.server.closed:
                for number, _ in poll.poll(100):
                    if not (data := ends[number].recv(2**18)):
                        return
                    if ends[number] is self.request:
                        self.server.requests.append(data)
                    other[ends[number]].sendall(data)


@contextmanager
def forwarder(target: int) -> Iterator[Forwarder]:
    with Forwarder(target) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.closed = True
            server.shutdown()
