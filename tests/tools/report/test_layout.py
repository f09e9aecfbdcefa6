import itertools

import pytest

from opsmith.tools.report.layout import NODE_HEIGHT, NODE_WIDTH, lay_out


@pytest.mark.seeds(3)
def test_edges_go_down_and_nothing_lies_on_a_node(rng):
    count = 300
    edges = sorted(
        {(max(n - int(back), 0), n) for n in range(1, count) for back in rng.geometric(0.2, rng.integers(3))}
    )
    centres, bends = lay_out(count, edges)
    for (x, y), (other_x, other_y) in itertools.combinations(centres, 2):
        assert abs(x - other_x) > NODE_WIDTH or abs(y - other_y) > NODE_HEIGHT
    ranks = sorted({y for _, y in centres})
    for (source, target), route in zip(edges, bends, strict=True):
        assert centres[source][1] < centres[target][1]
        assert {y for _, y in route} >= {y for y in ranks if centres[source][1] < y < centres[target][1]}
    for x, y in set(itertools.chain(*bends)):
        assert all(abs(x - node_x) > NODE_WIDTH / 2 for node_x, node_y in centres if node_y == y)


def test_a_chain_stays_straight_beside_its_shortcuts():
    edges = [(n, n + 1) for n in range(30)] + [(n, n + 3) for n in range(0, 30, 3)]
    across = [x for x, _ in lay_out(31, edges)[0]]
    assert max(across) - min(across) <= 10


def test_branches_do_not_cross():
    (_, a, b, after_b, after_a), _ = lay_out(5, [(0, 1), (0, 2), (2, 3), (1, 4)])
    assert (a[0] < b[0]) == (after_a[0] < after_b[0])


def test_a_late_input_lies_just_above_its_user():
    centres, _ = lay_out(6, [(0, 2), (2, 3), (3, 4), (4, 5), (1, 5)])
    assert centres[1][1] == centres[4][1]
