"""From two float models to a report of how they ran on an emulated microcontroller, in one command.

    python examples/firmware/trip.py [FOLDER] [--target cortex-m55] [--format text] [--functions]

Each opsmith command is printed as it runs. Times in the report count instructions: one is a nanosecond.
"""

import argparse
import shlex
import socket
import subprocess
import sys
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import boards
import numpy as np
from PIL import Image

import opsmith

DEMO = resources.files("opsmith") / "data/demo"
COMPONENTS = 4


def command(folder: Path, *words: object) -> None:
    print("$ opsmith", shlex.join(map(str, words)), flush=True)
    subprocess.run([sys.executable, "-m", "opsmith", *map(str, words)], cwd=folder, check=True)


def novelty_model(samples: np.ndarray) -> opsmith.Graph:
    """The mean squared distance of a picture from the samples' principal components."""
    rows = samples.reshape(len(samples), -1)
    components = np.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[:COMPONENTS]
    builder = opsmith.GraphBuilder("novelty")
    centred = builder.input("image", "float32", (1, *samples.shape[1:])).reshape(1, -1) - rows.mean(0)
    code = builder.name("encode", centred @ components.T)
    error = builder.name("decode", code @ components) - centred
    builder.output("distance", opsmith.ops.mean(error * error, 1))
    return builder.build()


def write_sources(folder: Path) -> None:
    """The float models, samples to quantize them with, and the picture that the firmware looks at."""
    digits = opsmith.load(DEMO / "digits.onnx", inputs={"image": (1, 1, 28, 28)})
    small = Image.open(DEMO / "digit.png").resize((28, 28), Image.Resampling.BILINEAR)
    picture = np.asarray(small, np.float32)[None, None] / 255
    moves = [(down, across) for down in range(-2, 3) for across in range(-2, 3)]
    samples = np.concatenate([np.roll(picture, move, axis=(2, 3)) for move in moves])
    np.save(folder / "samples.npy", samples)
    opsmith.save(digits, folder / "digits.osm")
    opsmith.save(novelty_model(samples), folder / "novelty.osm")
    pixels = ", ".join(f"{pixel:.8e}f" for pixel in picture.flat)
    (folder / "out").mkdir(exist_ok=True)
    (folder / "out/picture.h").write_text(f"static const float picture[] = {{{pixels}}};\n")


@contextmanager
def emulated(target: str, elf: Path) -> Iterator[str]:
    """Starts QEMU, and gives its UART's address. The board stays in reset until something connects to that."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        uart = f"socket,id=uart,fd={server.fileno()},server=on,wait=on"
        words = [*boards.emulator(target, elf, "chardev:uart"), "-chardev", uart]
        qemu = subprocess.Popen(words, pass_fds=[server.fileno()], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
        port = server.getsockname()[1]
    try:
        yield f"socket://127.0.0.1:{port}"
    finally:
        qemu.terminate()  # an instrumented board is still waiting for commands
        said = qemu.communicate()[1].decode().splitlines()
        print(*(line for line in said if not line.startswith(boards.EMULATOR)), sep="\n", flush=True)
    if qemu.returncode > 0:
        raise boards.FirmwareError("\n".join([f"the firmware ended with {qemu.returncode}", *said]))


def trip(folder: Path, target: str, format: str, functions: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    write_sources(folder)
    for name in "digits", "novelty":
        command(folder, "quantize", f"{name}.osm", f"{name}_int8.osm", "--samples", "samples.npy")
        command(
            folder, "export", f"{name}_int8.osm", "--target", target, "--trace", format, "--name", name, "-o", "out"
        )

    sources = [boards.HERE / "main.c", folder / "out/digits.o", folder / "out/novelty.o"]
    flags, asking = [], []
    if functions:
        sources.append(boards.HERE / "console.c")
        flags = ["-DINSTRUMENTED", "-finstrument-functions", "-finstrument-functions-exclude-file-list=board.c"]
        asking = ["--elf", "firmware.elf", "--trigger", "classify", "--stopper", "classify", "--dump", "--seconds", 1]
    with emulated(target, boards.build(target, sources, folder / "firmware.elf", flags)) as uart:
        command(folder, "trace", "capture", uart, 115200, f"board.{format}", *asking)

    command(folder, "trace", "convert", f"board.{format}", "--elf", "firmware.elf", "-o", "trace.json")
    command(folder, "trace", "view", "trace.json", "-o", "report.html")
    return folder / "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/firmware"), help="where to work")
    parser.add_argument("--target", choices=boards.BOARDS, default="cortex-m4")
    parser.add_argument("--format", choices=["ctf", "text"], default="ctf")
    parser.add_argument("--functions", action="store_true", help="record every call instead of the operators")
    parser.add_argument("--no-browser", action="store_true", help="do not open the report")
    given = parser.parse_args()
    if reason := boards.missing():
        sys.exit(reason)
    try:
        report = trip(given.folder, given.target, given.format, given.functions)
    except (boards.FirmwareError, subprocess.CalledProcessError, OSError) as error:
        sys.exit(str(error))
    if not given.no_browser:
        webbrowser.open(report.resolve().as_uri())


if __name__ == "__main__":
    main()
