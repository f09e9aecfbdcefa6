"""Fuzzes a reader: `python -m tests.fuzz onnx --reads 50000 --runs 500`.

A module in `seeds/` gives a format's valid files: `seeds()`, and for long campaigns perhaps `more_seeds()`. It may also
define `mended(content)`, which puts checksums right, and `message()`, an empty protobuf message of its binary files.
"""

import argparse
import json
import sys
from pathlib import Path

from tests.fuzz.campaign import FORMATS, Campaign

parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
parser.add_argument("format", choices=FORMATS)
parser.add_argument("--reads", type=int, default=50_000, help="mutated files to read")
parser.add_argument("--runs", type=int, default=500, help="accepted files to compile and run")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the first file of each fault here")
arguments = parser.parse_args()

counts, faults = Campaign(arguments.format, arguments.reads, arguments.runs, arguments.seed).run()
for fault in faults:
    print(f"--- mutant {fault.number}\n{fault.report}", file=sys.stderr)
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        (arguments.keep / f"{arguments.format}-{arguments.seed}-{fault.number}").write_bytes(fault.content)
print(json.dumps(counts))
sys.exit(bool(faults))
