"""Products with encoded weights, and their rows. All read one packed copy, whatever the number of rows."""

from opsmith import lang
from opsmith.backends.cpu.kernels.block_arithmetic import SignedQuads, arithmetic_of
from opsmith.backends.cpu.kernels.block_packing import packing_of
from opsmith.backends.cpu.kernels.block_product import BlockProduct, Rows
from opsmith.backends.cpu.kernels.paired_block_product import PairedBlockProduct
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import INT64
from opsmith.lang import Buffer, Index, Span
from opsmith.ops.blocks.encodings import encoding_named
from opsmith.ops.blocks.products import EncodedExperts, EncodedLinear, EncodedRows, OnEncoded
from opsmith.ops.indices import position


def _can_pack(op: OnEncoded, x: Value, weight: Value, *_: Value) -> bool:
    return weight.data is not None


def _set_up(op: OnEncoded, x: Buffer, weight: Buffer) -> tuple[BlockProduct, Buffer, Buffer]:
    """The product, the records of the rows of `x`, and the panels."""
    packing = packing_of(encoding_named(op.encoding))
    arithmetic, panels = arithmetic_of(packing), packing.packed(weight)
    is_paired = lang.target().matrix_dots and isinstance(arithmetic, SignedQuads)
    product = (PairedBlockProduct if is_paired else BlockProduct)(arithmetic)
    # The two depths are equal, but only the weight's need be a constant.
    depth = weight.shape[-1] // packing.encoding.nbytes * packing.encoding.block
    return product, product.prepared(x.grouped(x.rank - 1, 1).sliced(1, 0, depth), panels.shape[-2]), panels


@tuned("cpu", EncodedLinear, applies=_can_pack, rows=lambda *_: (0,), takes_epilogue=True)
def encoded_linear(op: EncodedLinear, y: Buffer, x: Buffer, weight: Buffer) -> None:
    product, records, panels = _set_up(op, x, weight)
    y, count = y.grouped(y.rank - 1, 1), records.shape[0]
    shares = product.shares(panels.shape[0], count)
    for block, share in lang.grid(dims.ceil_divide(count, product.height), shares):
        top = block * product.height
        rows = Rows((-top + count).min(product.height), count, top, records.at, y.at)
        product.multiply(rows, panels, share, shares)


@tuned("cpu", EncodedExperts, applies=_can_pack, rows=lambda *_: (0,), takes_epilogue=True)
def encoded_experts(op: EncodedExperts, y: Buffer, x: Buffer, weight: Buffer, chosen: Buffer) -> None:
    product, records, panels = _set_up(op, x, weight)
    sharing = 1 if x.rank > chosen.rank else chosen.shape[-1]  # choices that read one row
    y = y.grouped(y.rank - 1, 1)
    order, jobs = _by_expert(chosen.grouped(chosen.rank), weight, product.height)

    def choice(place: Index) -> Index:
        return lang.index(order[place])

    shares = product.shares(panels.shape[1], dims.product(chosen.shape[:-1]))
    for job, share in lang.grid(jobs.shape[0], shares):
        expert, first, count = (lang.index(jobs[job, field]) for field in range(3))
        rows = Rows(count, y.shape[0], first, lambda n: records.at(choice(n) // sharing), lambda n: y.at(choice(n)))
        product.multiply(rows, panels.at(expert), share, shares)


def _by_expert(chosen: Buffer, weight: Buffer, height: int) -> tuple[Buffer, Buffer]:
    """The choices in the order of their experts, and jobs: an expert, and where up to `height` of its choices start
    and how many they are. Spare jobs have none."""
    (choices,), experts = chosen.shape, weight.shape[0]
    order, places = lang.scratch((choices,), INT64), lang.scratch((experts,), INT64)
    jobs = lang.scratch((dims.minimum(choices, experts + choices // height), 3), INT64)
    for _ in lang.grid():
        for job in lang.loop(jobs.shape[0]):
            jobs[job, Span(0, 3)] = 0
        for expert in lang.loop(experts):
            places[expert] = 0
        for choice in lang.loop(choices):
            places[position(chosen[choice], weight, 0)] += 1
        done, made = lang.var(lang.constant(0, INT64)), lang.var(lang.constant(0, INT64))
        for expert in lang.loop(experts):
            first, count = lang.index(done.value), lang.index(places[expert])
            for part in lang.loop(0, count, height):
                fields = (expert, first + part, (count - part).min(height))
                jobs[lang.index(made.value), Span(0, 3)] = lang.pack([field.value() for field in fields])
                made.value += 1
            places[expert], done.value = first.value(), (first + count).value()
        for choice in lang.loop(choices):
            expert = position(chosen[choice], weight, 0)
            order[lang.index(places[expert])] = choice.value()
            places[expert] += 1
    return order, jobs


@tuned("cpu", EncodedRows, applies=_can_pack, takes_epilogue=True)
def encoded_rows(op: EncodedRows, y: Buffer, indices: Buffer, weight: Buffer) -> None:
    packing = packing_of(encoding_named(op.encoding))
    panels, runs = packing.packed(weight), packing.block // packing.run
    for place in lang.grid(*indices.shape):
        row = position(indices[place], weight, 0)
        for span in lang.spans(y.shape[-1], packing.run):
            run = lang.index(span.start) // packing.run
            block = panels.at(row // packing.width, run // runs)
            groups = packing.groups(block, run % runs, Span(row % packing.width, 1))
            y[*place, span] = lang.join([packing.values(group) for group in groups]).take(range(span.lanes))
