"""The two tiers of tests. `--all` runs everything.

The quick tier runs three parameter sets of each test, and none of a test that is marked `slow`.
`@pytest.mark.slow(sample=1)` keeps one.
"""

import random
from collections import defaultdict

import pytest

QUICK_SAMPLE = 3
CONFORMANCE_PARTS = 64


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test and parameter set")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all"):
        return
    variants = defaultdict(list)
    for item in items:
        marker = item.get_closest_marker("slow")
        sample = marker.kwargs.get("sample", 0) if marker else QUICK_SAMPLE
        variants[item.function, sample].append(item)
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
