"""Counts an origin's traffic on the wire, so that no check relies on the cache's own counters."""

import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
OBJECT_PATH = re.compile(rb"/[^/?]+/[^?]")


@dataclass
class _Exchange:
    """The request under way on one connection. S3 clients do not pipeline."""

    reads_object: bool = False
    reply_head: bytes = b""

    def object_bytes_in(self, data: bytes) -> int:
        if not self.reads_object:
            return 0
        if not self.reply_head.endswith(b"\r\n\r\n"):
            head, end, data = (self.reply_head + data).partition(b"\r\n\r\n")
            self.reply_head = head + end
        return len(data) if self.reply_head.startswith(b"HTTP/1.1 20") else 0


class Meter:
    """A TCP relay at `url`, in front of a plain HTTP server."""

    def __init__(self, origin_url: str) -> None:
        self._origin = ("127.0.0.1", urlsplit(origin_url).port or 80)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._requests = self._object_bytes = 0

    def traffic(self) -> tuple[int, int]:
        """The requests and the object bytes so far."""
        with self._lock:
            return self._requests, self._object_bytes

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._origin) as origin:
            for end in client, origin:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            exchange = _Exchange()
            replies = threading.Thread(
                target=self._relay_replies, args=[origin, client, exchange], daemon=True
            )
            replies.start()
            with suppress(OSError):
                while data := client.recv(1 << 18):
                    if request := REQUEST.match(data):
                        exchange.reads_object = request[1] == b"GET" and bool(OBJECT_PATH.match(request[2]))
                        exchange.reply_head = b""
                        with self._lock:
                            self._requests += 1
                    origin.sendall(data)
            with suppress(OSError):
                origin.shutdown(socket.SHUT_RDWR)
            replies.join()

    def _relay_replies(self, origin: socket.socket, client: socket.socket, exchange: _Exchange) -> None:
        with suppress(OSError):
            while data := origin.recv(1 << 18):
                with self._lock:
                    self._object_bytes += exchange.object_bytes_in(data)
                client.sendall(data)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
