"""The built-in runtimes, defined as a plug-in's are."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opsmith.tools.tracing import tflite, tvm
from opsmith.trace.events import builtin
from opsmith.trace.runtimes import Fields, Runtime


class TfliteMicro(Runtime):
    title = "TFLite Micro"
    enter, exit = builtin.TFLM_ENTER, builtin.TFLM_EXIT

    def describe(self, path: Path) -> dict[str, Any] | None:
        return tflite.describe(path)


class Opsmith(Runtime):
    """It sends TFLite Micro's events where its numbers fit them, and an outline that marks the model as its own."""

    title = "opsmith"
    enter, exit = builtin.WIDE_ENTER, builtin.WIDE_EXIT


class MicroTvm(Runtime):
    title = "microTVM"
    enter, exit = builtin.TVM_ENTER, builtin.TVM_EXIT

    def name(self, fields: Fields) -> str:
        """Several operators may call one function, and a viewer groups time by name."""
        return f"{tvm.split(fields['tag'])[1]}_{fields['op_idx']}"

    def arguments(self, fields: Fields) -> Mapping[str, Any]:
        return {"tag": self.kind(fields["tag"])}

    def module(self, fields: Fields) -> str | None:
        return tvm.split(fields["tag"])[0]

    def describe(self, path: Path) -> dict[str, Any] | None:
        return tvm.describe(path, self.kind)

    def kind(self, function: str) -> str:
        return re.sub(r"_[0-9]*$", "", tvm.split(function)[1])


class OldMicroTvm(MicroTvm):
    """As Zephelin named its operators until September 2025. It is not registered: `MicroTvm` has its events."""

    def name(self, fields: Fields) -> str:
        return f"{fields['tag'].removeprefix('tvmgen_default_')}_{fields['op_idx']}"

    def kind(self, function: str) -> str:
        return function
