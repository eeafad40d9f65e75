"""The two tiers of tests. Without `--all`, those that are marked `slow` are left out.

`@pytest.mark.slow(sample=3)` keeps three of a test's parameter sets in the quick tier.
"""

import random
from collections import defaultdict

import pytest

CONFORMANCE_PARTS = 64


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked `slow`")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all"):
        return
    variants = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("slow"):
            variants[item.function, marker.kwargs.get("sample", 0)].append(item)
    left_out = set()
    for (_, sample), group in variants.items():
        random.Random(0).shuffle(group)
        left_out.update(group[sample:])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="module", params=range(CONFORMANCE_PARTS), ids="part{}".format)
def cases(request):
    """One part of onnx's conformance cases, so that a sweep can be sampled and shared out."""
    from tests.conformance import passable_cases

    return passable_cases()[request.param :: CONFORMANCE_PARTS]
