"""Generates the operators' type stub when the package is built, so that no commit has to keep it fresh."""

import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StubHook(BuildHookInterface):
    def initialize(self, version, build_data):
        source = Path(self.root, "src")
        sys.path.insert(0, str(source))
        from opsmith.tools.catalogue import stub

        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            path = source / stub.PATH
        else:
            path = Path(self._scratch.name, "stub")
            build_data["force_include"][str(path)] = stub.PATH
        path.write_bytes(stub.text().encode())

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
