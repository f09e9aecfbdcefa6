"""Which refusals a writer's tests accept without a list that each new operator would have to join."""

import json
from pathlib import Path

from opsmith.ir import registry
from opsmith.tools.catalogue import records, targets

FIRST_RELEASE = json.loads((Path(__file__).parents[2] / records.FOLDER / "0.1.0.json").read_text("utf-8"))


def may_be_refused(name, format):
    """An operator that the format lacks altogether, or a later one. `docs/formats.md` holds both to what they write."""
    return name not in FIRST_RELEASE or not any(targets.written(registry.built_in[name], format))
