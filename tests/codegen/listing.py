"""Finds the innermost loops of LLVM's assembly, and what they hold."""

import re
from dataclasses import dataclass

_VECTOR = r"(?:%[xyz]mm|\b[vqds])(\d+)\b"  # all the names of one register share its number
_STACK = r"\(%rsp\b|\[sp\b"
_FRAME = r"\(%rbp\b|\[x29\b"  # the stack too, in a function that keeps a frame pointer
_KEEPS_A_FRAME = r"movq\s+%rsp, %rbp|(mov|add)\s+x29, sp"


@dataclass(frozen=True)
class Loop:
    lines: list[str]
    stack: str  # what a stack address looks like in this function

    def matching(self, pattern):
        return [line for line in self.lines if re.search(pattern, line)]

    @property
    def multiplies(self):
        return self.matching(r"^(vfn?madd\d+p|fmla\b)")

    @property
    def sums(self):
        """The registers that carry a sum from one iteration to the next: nothing sets them before a multiply adds."""
        multiplies, seen, sums = set(self.multiplies), set(), set()
        for line in self.lines:
            registers = re.findall(_VECTOR, line)
            if line in multiplies:
                sums |= {registers[0 if line.startswith("fmla") else -1]} - seen
            seen.update(registers)
        return sums

    @property
    def stack_traffic(self):
        return self.matching(self.stack)

    @property
    def vector_spills(self):
        return [line for line in self.stack_traffic if re.search(_VECTOR, line)]


def innermost_loops(assembly):
    """Each run from a label to a branch back to it that holds no other such run."""
    for function in re.split(r"^\.Lfunc_end\d+:", assembly, flags=re.MULTILINE):
        stack = f"{_STACK}|{_FRAME}" if re.search(_KEEPS_A_FRAME, function) else _STACK
        lines, labels, runs = [line.strip() for line in function.splitlines()], {}, []
        for number, line in enumerate(lines):
            if label := re.match(r"(\.?LBB\w+):", line):
                labels[label[1]] = number
            elif (branch := re.search(r"\s(\.?LBB\w+)$", line)) and branch[1] in labels:
                runs.append((labels[branch[1]], number))
        for start, end in runs:
            if not any(start <= first and last <= end and (first, last) != (start, end) for first, last in runs):
                yield Loop(lines[start : end + 1], stack)
