"""Servers on the host's loopback, for the network's tests."""

import functools
import http.server
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 2048

    def handle_error(self, request, client_address):
        """Some tests hang up on purpose."""


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """Silent."""


@contextmanager
def serving(handler, certificate=None):
    """Gives the port."""
    with _Server(("127.0.0.1", 0), handler) as server:
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def files(folder, certificate=None):
    return serving(functools.partial(_Files, directory=str(folder)), certificate)


def raw(serve):
    return serving(lambda sock, *_: serve(sock))


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
