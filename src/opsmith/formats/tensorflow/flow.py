"""Finds the loops and conditionals that TensorFlow 1 spells with Switch and Merge, and makes each one node.

A loop's variable is Enter → Merge → Switch → ... → NextIteration → Merge, and leaves by the Switch's other side, an
Exit. All its Switches obey one LoopCond. In a conditional, each Switch lets a tensor into one branch, and each Merge
takes whichever branch ran. What is found becomes the While or If that TensorFlow 2 would have written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from opsmith.formats import limits
from opsmith.formats.ordering import FileNode, needed
from opsmith.formats.tensorflow.file import Body, Node, Operation, Producers
from opsmith.ir.graph import Origin

# The conditionals around a tensor, the outermost first: each one's predicate, and whether that must hold.
Guards = tuple[tuple[str, bool], ...]


def structured(body: Body) -> Body:
    """A Switch or Merge that fits no pattern stays, for its translation to judge."""
    if not any(role(node) in ("Merge", "Exit") for node in body.producers.values()):
        return body
    return Body(_Flow(body.producers, set(body.inputs), body.outputs).producers, body.inputs, body.outputs)


def role(node: Node) -> str:
    return node.content.kind.removeprefix("Ref")


class _Flow:
    def __init__(self, producers: Producers, given: Collection[str], outputs: Sequence[str]) -> None:
        self._old, self._given, self.producers = producers, given, dict(producers)
        self._roots: dict[str, str] = {}  # what each Identity copies
        self._guards: dict[Node, Guards] = {}
        self._choices: dict[Node, str] = {}  # the predicate of each Merge that ends a conditional
        self._steps = 0
        for node in self._ordered(outputs, with_controls=True):
            self._place(node)
        live = self._ordered(outputs, with_controls=False)
        exits = defaultdict[Node, list[Node]](list)
        for node in live:
            if role(node) == "Exit" and (switch := self._maker(node, 0, "Switch")) and self._pace(switch):
                exits[self._old[self._root(switch.inputs[1])]].append(node)
            elif role(node) == "Switch" and self._pace(node) and len(node.outputs) > 1:
                self._add(node.origin, Operation("Identity"), node.inputs[:1], node.outputs[1:2])
            elif role(node) == "Merge" and self._ends(node):
                self._add(node.origin, Operation("Merge"), (), node.outputs)  # only its loop can give it a value
        for pace, own in exits.items():
            self._loop(pace, own)
        for merges in self._groups([node for node in live if node in self._choices]):
            self._conditional(merges)

    def _ordered(self, outputs: Iterable[str], *, with_controls: bool) -> list[Node]:
        """Inputs first, apart from those that come round from the last iteration."""
        views: dict[str, FileNode[Node]] = {}
        for node in dict.fromkeys(self._old.values()):
            inputs = self._sources(node) if with_controls else node.inputs
            view = FileNode(node.origin, () if role(node) == "NextIteration" else inputs, (), node)
            views |= dict.fromkeys(node.origin.tensors, view)
        order, done, wanted = list[Node](), set(self._given), list(outputs)
        while found := [view.content for view in needed(wanted, views, done)]:
            order += found
            done.update(tensor for node in found for tensor in node.origin.tensors)
            wanted = [tensor for node in found if role(node) == "NextIteration" for tensor in node.inputs]
        return order

    def _sources(self, node: Node) -> tuple[str, ...]:
        return (*node.inputs, *(name for name in node.content.after if name in self._old))

    def _place(self, node: Node) -> None:
        """A constant is in a branch by its control input alone, so those count here."""
        if role(node) == "Identity" and node.inputs:
            self._roots[node.outputs[0]] = self._root(node.inputs[0])
        if role(node) != "Merge":
            sources = () if role(node) == "NextIteration" else self._sources(node)
            self._guards[node] = max(map(self._guards_of, sources), key=len, default=())
            limits.check_nesting(len(self._guards[node]))
            return
        sides = [self._guards_of(name) for name in node.inputs if not self._is(name, "NextIteration")]
        self._guards[node] = min(sides, key=len, default=())
        if len(sides) == len(node.inputs) == 2 and len(sides[0]) == len(sides[1]) > 0:
            (first, holds), (second, other_holds) = sides[0][-1], sides[1][-1]
            if first == second and holds != other_holds:
                self._guards[node], self._choices[node] = sides[0][:-1], first

    def _guards_of(self, tensor: str) -> Guards:
        if tensor in self._given:
            return ()
        guards = self._guards.get(node := self._old[tensor], ())
        if role(node) == "Switch" and len(node.inputs) == 2 and not self._pace(node):
            return (*guards, (self._root(node.inputs[1]), tensor != node.origin.name))
        return guards

    def _root(self, tensor: str) -> str:
        return tensor if tensor in self._given else self._roots.get(tensor, tensor)

    def _is(self, tensor: str, kind: str) -> bool:
        return tensor not in self._given and role(self._old[tensor]) == kind

    def _maker(self, node: Node, position: int, kind: str) -> Node | None:
        """The node that an input comes from, if it is of this kind."""
        tensor = self._root(node.inputs[position]) if position < len(node.inputs) else None
        return self._old[tensor] if tensor and self._is(tensor, kind) else None

    def _pace(self, switch: Node) -> Node | None:
        """The LoopCond of a loop's Switch."""
        return self._maker(switch, 1, "LoopCond")

    def _step(self) -> None:
        self._steps += 1
        limits.check_nodes(self._steps // 8)  # a node is passed once for each loop or branch around it

    def _add(self, origin: Origin, operation: Operation, inputs: Iterable[str], outputs: Sequence[str]) -> None:
        tensors = tuple(filter(None, outputs))
        node = FileNode(Origin(origin.name, origin.kind, tensors), tuple(inputs), tuple(outputs), operation)
        self.producers |= dict.fromkeys(tensors, node)

    def _loop(self, pace: Node, exits: Sequence[Node]) -> None:
        variables: dict[str, tuple[str, str]] = {}  # each Merge's first value and its next
        captured: dict[str, str] = {}
        stack, seen = [(name, 0) for name in (*(node.inputs[0] for node in exits), *pace.inputs)], set[str]()
        while stack:
            tensor, depth = stack.pop()  # `depth` counts the inner loops around it
            if tensor in seen:
                continue
            seen.add(tensor)
            self._step()
            if tensor in self._given:
                captured[tensor] = tensor
                continue
            kind, inputs = role(node := self._old[tensor]), node.inputs
            if depth == 0 and kind == "Enter" and inputs:
                captured[tensor] = inputs[0]
            elif depth == 0 and (ends := self._ends(node)):
                variables[node.origin.name] = ends
                stack.append((ends[1], 0))
            else:
                stack += [(name, depth + (kind == "Exit") - (kind == "Enter")) for name in inputs]
        results: dict[str, str] = {}
        for node in exits:
            merge = self._root(self._old[self._root(node.inputs[0])].inputs[0])
            if merge not in variables:
                return
            if results.setdefault(merge, node.origin.name) != node.origin.name:
                self._add(node.origin, Operation("Identity"), [results[merge]], node.outputs[:1])
        inputs = (*variables, *captured)
        bodies = {
            "cond": Body(self.producers, inputs, pace.inputs),
            "body": Body(self.producers, inputs, [*(after for _, after in variables.values()), *captured]),
        }
        initial = [*(first for first, _ in variables.values()), *captured.values()]
        self._add(pace.origin, Operation("While", decoded=bodies), initial, [results.get(it, "") for it in variables])

    def _ends(self, node: Node) -> tuple[str, str] | None:
        """What a loop's Merge gives at first, and what in each later iteration."""
        if role(node) != "Merge" or len(node.inputs) != 2:
            return None
        makers = {role(maker): maker.inputs for name in node.inputs if (maker := self._old.get(name))}
        first, after = makers.get("Enter"), makers.get("NextIteration")
        return (
            (first[0], after[0]) if first and after and not any(name in self._given for name in node.inputs) else None
        )

    def _groups(self, merges: Sequence[Node]) -> Iterable[list[Node]]:
        """Merges whose branches share a node belong to one conditional. Others may well follow each other."""
        leaders = {merge: merge for merge in merges}
        owners: dict[tuple[Node, int, str], Node] = {}

        def leader(merge: Node) -> Node:
            while leaders[merge] is not merge:
                leaders[merge] = leaders[leaders[merge]]
                merge = leaders[merge]
            return merge

        for merge in merges:
            depth, stack = len(self._guards[merge]), list(merge.inputs)
            while stack:
                self._step()
                if self._outside(tensor := stack.pop(), merge) is not None or not self._old[tensor].inputs:
                    continue
                if (key := (self._old[tensor], depth, self._choices[merge])) in owners:
                    leaders[leader(owners[key])] = leader(merge)
                else:
                    owners[key] = merge
                    stack += self._old[tensor].inputs
        groups = defaultdict[Node, list[Node]](list)
        for merge in merges:
            groups[leader(merge)].append(merge)
        return groups.values()

    def _outside(self, tensor: str, merge: Node) -> str | None:
        """If a Merge's branch takes this tensor from outside, its name there."""
        guards, depth = self._guards_of(tensor), len(self._guards[merge])
        if len(guards) <= depth:
            return None if self._is(tensor, "NextIteration") else tensor
        node = self._old[tensor]
        is_door = len(self._guards[node]) == depth and guards[-1][0] == self._choices[merge]
        return node.inputs[0] if is_door else None

    def _conditional(self, merges: Sequence[Node]) -> None:
        sides = [sorted(merge.inputs, key=lambda name: self._guards_of(name)[-1][1]) for merge in merges]
        captured: dict[str, str] = {}
        stack, seen = [name for pair in sides for name in pair], set[str]()
        while stack:
            if (tensor := stack.pop()) not in seen:
                seen.add(tensor)
                if (outer := self._outside(tensor, merges[0])) is None:
                    stack += self._old[tensor].inputs
                else:
                    captured[tensor] = outer
        bodies = {
            name: Body(self.producers, list(captured), [pair[side] for pair in sides])
            for side, name in enumerate(("else_branch", "then_branch"))
        }
        inputs, outputs = [self._choices[merges[0]], *captured.values()], [merge.origin.name for merge in merges]
        self._add(merges[0].origin, Operation("If", decoded=bodies), inputs, outputs)
