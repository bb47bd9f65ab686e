"""A TCP proxy that loses one reply."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.services.process import HOST


@contextmanager
def losing_reply(port, trigger):
    """Pass the first request that holds `trigger` to `port`, and hang up when it is answered.

    Gives the proxy's own port, and an event that is set once the reply is lost.
    """
    lost = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, doomed = self.request, False
            with socket.create_connection((HOST, port)) as server, suppress(ConnectionError):
                while data := (sender := select.select([client, server], [], [])[0][0]).recv(2**16):
                    if sender is client:
                        doomed |= trigger in data and not lost.is_set()
                        server.sendall(data)
                    elif doomed:
                        lost.set()
                        return
                    else:
                        client.sendall(data)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Proxy((HOST, 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1], lost
        finally:
            proxy.shutdown()
