"""Runs Android's cases through the driver: `python -m tests.nnapi.conformance`."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TextIO

from opsmith.nnapi import Driver, DriverError
from opsmith.nnapi.codes import OperationType, Version
from tests.nnapi.cases import Case, cases, one_in

# Those of HAL 1.0 to 1.3 that Arm's driver does not convert.
_NOT_ARMS = """
    EMBEDDING_LOOKUP HASHTABLE_LOOKUP LSH_PROJECTION RNN SVDF AXIS_ALIGNED_BBOX_TRANSFORM BIDIRECTIONAL_SEQUENCE_LSTM
    BIDIRECTIONAL_SEQUENCE_RNN BOX_WITH_NMS_LIMIT DETECTION_POSTPROCESSING GENERATE_PROPOSALS HEATMAP_MAX_KEYPOINT
    RANDOM_MULTINOMIAL REDUCE_ALL REDUCE_ANY ROI_ALIGN ROI_POOLING SELECT SLICE TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN IF
    WHILE
"""
ARMS = {type.name for type in OperationType if type.since <= Version.V1_3} - set(_NOT_ARMS.split())
_ENDLESS_TIMEOUT = 0.05  # seconds, for the cases that must fail


@dataclass
class Report:
    everything: Counter = field(default_factory=Counter)  # of verdicts
    arms: Counter = field(default_factory=Counter)  # of the 1.0 to 1.3 cases that use only Arm's operations
    unsupported: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by reason
    wrong: dict[str, str] = field(default_factory=dict)  # reasons by name

    def __str__(self) -> str:
        lines = [f"wrong: {name}: {reason}" for name, reason in self.wrong.items()]
        lines += (f"unsupported: {len(names)}, such as {names[0]}: {why}" for why, names in self.unsupported.items())
        for title, counts in (f"1.0 to 1.3, Arm's {len(ARMS)} operations", self.arms), ("all cases", self.everything):
            lines.append(
                f"{title}: {counts['passed']} of {counts.total()} passed ({share_passed(counts):.2%}), "
                f"{counts['unsupported']} unsupported, {counts['wrong']} wrong"
            )
        return "\n".join(lines)


def share_passed(counts: Counter) -> float:
    return counts["passed"] / max(counts.total(), 1)


def run(chosen: Iterable[Case], backend: str = "cpu", progress: TextIO | None = None) -> Report:
    """Each case goes to a driver of its own directory's version."""
    report, drivers = Report(), {version: Driver(version, backends=[backend], threads=1) for version in Version}
    for case in chosen:
        verdict, reason = judge(case, drivers[case.version])
        report.everything[verdict] += 1
        report.arms[verdict] += case.version <= Version.V1_3 and case.operations <= ARMS
        if verdict == "wrong":
            report.wrong[case.name] = reason
        elif verdict == "unsupported":
            report.unsupported[re.sub(r" 'operation \d+'", "", reason)].append(case.name)
        if progress and (verdict == "wrong" or report.everything.total() % 500 == 0):
            print(f"{report.everything.total()}: {case.name}: {verdict} {reason}", file=progress, flush=True)
    return report


def judge(case: Case, driver: Driver) -> tuple[str, str]:
    """A case is unsupported only if the driver, when asked, names an operation. Any other error is wrong."""
    try:
        options = {"loop_timeout": _ENDLESS_TIMEOUT} if case.expect_failure else {}
        outputs = driver.prepare(case.model).run(case.inputs, **options)
    except DriverError as error:
        if case.expect_failure and not error.is_unsupported:
            return "passed", ""
        refusals = (
            [it.reason for it in driver.supported_operations(case.model) if not it] if error.is_unsupported else []
        )
        return ("unsupported", refusals[0]) if refusals else ("wrong", str(error))
    except Exception as error:  # a bug, which must not hide the other cases' results
        return "wrong", repr(error)
    difference = "it must fail, but ran" if case.expect_failure else case.difference(outputs)
    return ("wrong", difference) if difference else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help="only the cases that use one of these")
    parser.add_argument("--name", default="", help="only the cases whose names match this regular expression")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="only a fixed sample")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.operations) - set(OperationType.__members__):
        parser.error(f"there is no operation {min(unknown)}")
    named = cases(lambda name: bool(re.search(options.name, name)) and one_in(options.one_in)(name))
    chosen = (it for it in named if not options.operations or it.operations & {*options.operations})
    report = run(chosen, options.backend, sys.stderr)
    print(report)
    return 1 if report.wrong or not report.everything else 0


if __name__ == "__main__":
    sys.exit(main())
