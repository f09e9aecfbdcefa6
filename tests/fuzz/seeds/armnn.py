"""Small .armnn files: one for each kind of layer and each of its variants."""

from tests.formats.armnn import layers


def seeds() -> list[bytes]:
    networks = [*(make() for make in layers.OLD.values()), *(make()[0] for make in layers.LATER.values())]
    return [network.content() for network in (*networks, layers.branched(True))]
