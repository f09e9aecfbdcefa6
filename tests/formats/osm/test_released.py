"""Every name that a release has put in files is still read. `released/` has a record for each release."""

import dataclasses
from pathlib import Path

from opsmith.tools.catalogue import records
from opsmith.tools.catalogue.generated import COMMAND

ROOT = Path(__file__).parents[3]
# By operator, the attributes that it has gained since its record, each with what a file that lacks it means.
GAINED = {}


def test_no_operator_or_attribute_is_renamed_or_removed():
    storable, recorded = records.storable(), records.recorded(ROOT)
    assert "conv" in recorded
    for name, attributes in recorded.items():
        assert name in storable, f"files name the operator {name!r}"
        if (cls := storable[name]).version > 1:
            assert "upgraded" in vars(cls), f"{name!r} must upgrade the files of version 1"
            continue
        advice, today = f"raise the version of {name!r}, and write `upgraded`", records.described(cls)
        assert all(key in today and set(words) <= set(today[key]) for key, words in attributes.items()), advice
        new = {field.name: field.default for field in dataclasses.fields(cls) if field.name not in attributes}
        assert new == GAINED.get(name, {}), f"list a new attribute's default in GAINED; to change one, {advice}"


def test_this_version_has_its_record(pytestconfig):
    """A new operator needs no line until the whole suite is run, as it is before a release."""
    assert records.current(ROOT).exists(), f"a release records its new operators: run `{COMMAND}`"
    if pytestconfig.getoption("--whole"):
        assert records.storable().keys() <= records.recorded(ROOT).keys(), f"record the new operators: `{COMMAND}`"
