"""Compares optimised `cpu` with `ref` on random graphs. Graph number N is the same everywhere."""

import argparse
import sys
import textwrap
from collections import Counter, defaultdict

from tests.random_graphs.campaign import outcomes

_PROGRESS = 1000


def main():
    parser = argparse.ArgumentParser("python -m tests.random_graphs", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many graphs")
    arguments = parser.parse_args()
    failed, coverage = defaultdict(list), defaultdict(Counter)
    seeds = range(arguments.first, arguments.first + arguments.count)
    for done, (seed, kind, report, notes) in enumerate(outcomes(seeds), 1):
        if kind:
            failed[kind].append(seed)
            print(report, flush=True)
        for topic, item in notes:
            coverage[topic][item] += 1
        if done % _PROGRESS == 0:
            print(f"{done} of {len(seeds)} graphs done", file=sys.stderr, flush=True)

    for topic, counts in sorted(coverage.items()):
        items = ", ".join(f"{item} {count}" for item, count in counts.most_common())
        print(textwrap.fill(f"{topic} ({len(counts)}): {items}", 120, subsequent_indent="  "))
    print(f"\n{len(seeds)} graphs, {sum(map(len, failed.values()))} failed")
    for kind, found in failed.items():
        print(f"  {kind}: {len(found)} (seeds {', '.join(map(str, found))})")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
