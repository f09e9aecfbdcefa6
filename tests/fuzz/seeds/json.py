from tests.fuzz.seeds import osm


def seeds():
    return osm.seeds(".json")


def more_seeds():
    return osm.more_seeds(".json")
