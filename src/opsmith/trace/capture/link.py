"""A connection to a board that keeps every byte it receives."""

import time
from collections.abc import Callable
from typing import Self

from opsmith.ir.errors import Error

_POLL_SECONDS = 0.002
_MOST_AT_ONCE = 1 << 16


class Link:
    """`port` is a device, or one of pyserial's addresses, such as socket://host:port."""

    def __init__(self, port: str, baud: int, timeout: float, progress: Callable[[int], None] = lambda _: None) -> None:
        try:
            import serial
        except ImportError:
            raise Error("capturing needs pyserial: pip install 'opsmith[trace]'") from None
        self.name, self.timeout = port, timeout
        self.received = bytearray()
        self.is_over = False  # the other end has gone, or `stop` was called
        self._progress, self._last_heard = progress, time.monotonic()
        try:
            # A read that waits loses what it has gathered when the other end goes, so none waits.
            self._port = serial.serial_for_url(port, baud, timeout=0, write_timeout=timeout, do_not_open=True)
            self._port.reset_input_buffer = lambda: None  # a server may have begun to send already
            self._port.open()
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error.__context__, "strerror", None)
            hint = "a port is a device such as /dev/ttyACM0, or socket://HOST:PORT"
            raise Error(f"cannot open {port}: {cause or error} ({hint})") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._port.close()

    @property
    def silence(self) -> float:
        """Seconds since anything came."""
        return time.monotonic() - self._last_heard

    def stop(self) -> None:
        """For a signal handler: `listen` returns, with nothing lost."""
        self.is_over = True

    def send(self, command: str) -> None:
        try:
            self._port.write(f"{command}\r".encode())
        except OSError as error:
            raise Error(f"{self.name}: cannot send {command!r}: {error}") from None

    def listen(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Receive for so long, or until something holds. Returns whether it does."""
        deadline = time.monotonic() + seconds
        while not until():
            try:
                piece = self._port.read(_MOST_AT_ONCE)
            except OSError:
                piece, self.is_over = b"", True
            if piece:
                self.received += piece
                self._last_heard = time.monotonic()
                self._progress(len(self.received))
            if self.is_over or time.monotonic() >= deadline:
                return bool(until())
            if not piece:
                time.sleep(_POLL_SECONDS)
        return True
