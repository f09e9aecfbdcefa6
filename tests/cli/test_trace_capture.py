"""Against a mock board, on a pseudo-terminal or on a loopback socket that the test opens."""

import json
import os
import select
import signal
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from tests.cli.test_trace_view import content
from tests.trace import firmware

pytest.importorskip("serial")
pty = pytest.importorskip("pty")

SAMPLES = Path(__file__).resolve().parents[2].parent / "shared/conformance/zephelin"
TAG, BANNER = b"_zpl_ctf_start__", b"*** Booting Zephyr OS ***\r\n"
EVERY_BYTE = bytes(range(256)) + b"\0\0"


def calls(*callees):
    """An entry and an exit of each, as 54-byte records."""
    events = enumerate((kind, callee) for callee in callees for kind in (0, 1))
    return b"".join(
        struct.pack("<BIIQBI32s", kind, callee, 0x101, 1000 * (n + 1), 0, 0x20000100, b"main")
        for n, (kind, callee) in events
    )


class Board:
    """Answers as Zephyr's instrumentation does. `answers` replaces what it sends for a command, or for connecting."""

    def __init__(self, answers, is_dynamic=True):
        self.answers, self.is_dynamic = answers, is_dynamic
        self.heard, self.functions = [], {"trigger": 0x400, "stopper": 0x400}
        self.is_on = True

    def serve(self, descriptor):
        self.descriptor, pending = descriptor, b""
        self.answer("connect")
        while self.is_on:
            if select.select([descriptor], [], [], 0.01)[0]:
                if not (piece := os.read(descriptor, 64)):
                    return
                *commands, pending = (pending + piece).split(b"\r")
                for command in map(bytes.decode, commands):
                    self.heard.append(command)
                    self.answer(command)

    def answer(self, command):
        role, _, address = command.partition(" ")
        if role in self.functions and self.is_dynamic:
            self.functions[role] = int(address, 16)
        listing = "".join(f"{name}: {address:#x}\r\n" for name, address in self.functions.items()).encode()
        for piece in self.answers.get(command, [listing] * (command == "listsets")):
            if callable(piece):
                piece(self)
                continue
            while piece:
                piece = piece[os.write(self.descriptor, piece) :]


def pause(_):
    time.sleep(0.03)


def hang_up(board):
    board.is_on = False


@pytest.fixture
def attach():
    """Start a board, and give its port."""
    running = []

    def attach(board, transport="pty"):
        if transport == "pty":
            ends = pty.openpty()
            port, serve = os.ttyname(ends[1]), lambda: board.serve(ends[0])
        else:
            ends, server = (), socket.create_server(("127.0.0.1", 0))
            server.settimeout(20)
            port = f"socket://127.0.0.1:{server.getsockname()[1]}"

            def serve():
                with server, server.accept()[0] as connection:
                    board.serve(connection.fileno())

        running.append((board, threading.Thread(target=serve, daemon=True), ends))
        running[-1][1].start()
        return port

    yield attach
    for board, thread, ends in running:
        board.is_on = False
        thread.join(5)
        for end in ends:
            os.close(end)


def converted(command, name):
    command(["trace", "convert", name, "-o", "out.json"])
    return [it["name"] for it in json.loads(Path("out.json").read_text()) if it["ph"] == "B"]


def test_a_stream_is_kept_from_its_tag_until_the_server_hangs_up(command, attach):
    if not SAMPLES.is_dir():
        pytest.skip("../shared is absent")
    packets = (SAMPLES / "made/packet_interleaved.bin").read_bytes()
    port = attach(Board({"connect": [BANNER + TAG[:5], pause, TAG[5:] + packets, hang_up]}), "socket")
    assert command(["trace", "capture", port, "115200", "t.ctf"]).stdout == "t.ctf: 866 bytes\n"
    assert Path("t.ctf").read_bytes() == packets
    assert "MODEL::SOFTMAX_0_1" in converted(command, "t.ctf")


def test_what_a_server_sends_at_once_is_not_lost(command, attach, monkeypatch):
    connect = socket.create_connection

    def connect_slowly(*arguments, **options):
        connection = connect(*arguments, **options)
        select.select([connection], [], [], 5)
        return connection

    monkeypatch.setattr(socket, "create_connection", connect_slowly)
    command(["trace", "capture", attach(Board({"connect": [EVERY_BYTE * 999, hang_up]}), "socket"), "1", "t.ctf"])
    assert Path("t.ctf").read_bytes() == EVERY_BYTE * 999


def test_each_restart_gets_a_file_and_the_time_limit_ends_it(command, attach):
    port = attach(Board({"reboot": [b"old\0\0" + TAG + EVERY_BYTE + TAG + b"second"]}))
    result = command(["trace", "capture", port, "115200", "t.ctf", "--reboot", "--seconds", "1", "--json"])
    saved = {it["path"]: Path(it["path"]).read_bytes() for it in json.loads(result.stdout)["files"]}
    assert saved == {"t.ctf": EVERY_BYTE, "t.2.ctf": b"second", "t.before.ctf": b"old\0\0"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_what_came(number, command, attach):
    handler = signal.getsignal(number)
    port = attach(Board({"reboot": [EVERY_BYTE, pause, lambda _: os.kill(os.getpid(), number)]}))
    command(["trace", "capture", port, "115200", "t.ctf", "--reboot"])
    assert Path("t.ctf").read_bytes() == EVERY_BYTE
    assert signal.getsignal(number) is handler


@pytest.mark.parametrize("transport", ["pty", "socket"])
def test_an_instrumented_board_is_set_rebooted_and_dumped(transport, command, attach):
    finish = firmware.build(Path())[1]["tflite::Interpreter::Invoke(int)"]
    records = calls(0x1A01, int.from_bytes(b"-*-!", "little"), finish)  # an address that spells the dump's end
    cut = records.index(b"-*-!") + 4
    dump = [b"log line\r\n-*-#" + records[:cut], pause, records[cut:] + b"-*-!\r\nmore log\r\n"]
    board = Board({"reboot": [BANNER], "dump_trace": dump})
    options = [
        "--trigger",
        "0x1A01",
        "--stopper",
        "tflite::Interpreter::Invoke",
        "--elf",
        "app.elf",
        "--dump",
        "--seconds",
        "0.05",
    ]
    command(["trace", "capture", attach(board, transport), "115200", "t.ctf", *options])
    assert list(dict.fromkeys(board.heard)) == [
        "trigger 0x1a01",
        f"stopper {finish:#x}",
        "listsets",
        "reboot",
        "dump_trace",
    ]
    assert Path("t.ctf").read_bytes() == records
    assert converted(command, "t.ctf") == ["instr::0x1a01", "instr::0x212d2a2d", f"instr::{finish:#x}"]
    command("trace view t.ctf -o t.html --elf app.elf")
    assert "tflite::Interpreter::Invoke(int)" in str(content("t.html"))


def test_dumps_of_a_full_buffer_are_joined(command, attach):
    first, second = (b"-*-#" + calls(callee) + b"-*-!\r\n" for callee in (1, 2))
    port = attach(Board({"reboot": [first + BANNER], "dump_trace": [second]}))
    command(["trace", "capture", port, "115200", "t.ctf", "--reboot", "--dump", "--seconds", "0.3"])
    assert Path("t.ctf").read_bytes() == calls(1) + calls(2)


def test_a_dump_that_stalls_is_kept_with_a_warning(command, attach):
    port = attach(Board({"dump_trace": [b"-*-#" + calls(1)[:70]]}))
    result = command(["trace", "capture", port, "115200", "t.ctf", "--dump", "--timeout", "0.4"])
    assert "the dump was cut off after 70 bytes" in result.stderr
    assert Path("t.ctf").read_bytes() == calls(1)[:70]


def test_a_board_that_does_not_confirm_is_still_dumped(command, attach):
    port = attach(Board({"listsets": [], "dump_trace": [b"-*-#" + calls(1) + b"-*-!"]}))
    options = ["--trigger", "0x1", "--dump", "--timeout", "0.4", "--seconds", "0.01"]
    assert "did not confirm its trigger" in command(["trace", "capture", port, "9600", "t.ctf", *options]).stderr


@pytest.mark.parametrize(
    ("answers", "options", "complaint"),
    [
        ({}, "--seconds 0.05", "no trace came"),
        ({}, "--dump --timeout 0.05", "did not answer dump_trace within 0.05 s; check the port and the baud rate"),
        ({"dump_trace": [b"invalid command\n"]}, "--dump --timeout 0.4", "it sent b'invalid command"),
        ({"dump_trace": [b"-*-#-*-!\n"]}, "--dump", "the board's buffer is empty"),
        ({}, "--trigger 0x10", "the board's trigger is 0x400 after it was sent 0x10"),
    ],
)
def test_a_failure_leaves_the_old_file(answers, options, complaint, command, attach):
    Path("t.ctf").write_text("old")
    port = attach(Board(answers, is_dynamic=False))
    assert complaint in command(["trace", "capture", port, "115200", "t.ctf", *options.split()], 1).stderr
    assert Path("t.ctf").read_text() == "old"


def test_wrong_calls(command):
    assert "cannot open ./absent: No such file" in command("trace capture ./absent 9600 t.ctf", 1).stderr
    assert "cannot write no/t.ctf" in command("trace capture ./absent 9600 no/t.ctf", 1).stderr
    assert "a name needs --elf" in command("trace capture ./absent 9600 t.ctf --trigger main", 2).stderr
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        port = f"socket://127.0.0.1:{bound.getsockname()[1]}"
        assert f"cannot open {port}: Connection refused" in command(f"trace capture {port} 1 t.ctf", 1).stderr
