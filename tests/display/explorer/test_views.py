"""The views reach every node."""

import pytest

import irfront
from irfront.display.aliases import Aliases
from irfront.display.explorer.views import Views
from tests.display.support import Picture, branching, dense, layers, pyramid


@pytest.mark.parametrize("make", [pyramid, branching, lambda: layers(40), lambda: dense(200, 3)])
def test_every_node_has_a_box_in_its_home_and_draw_opens_the_same_views(make):
    graph = make()
    views = Views(graph, Aliases(graph))
    for node in graph.walk():
        assert node in [target for target, _ in views.home[node].targets.values()]
    for view in views.all[1:6]:
        if view.box_name:
            assert (
                Picture(irfront.draw(graph, scope=view.box_name)).titles == Picture(view.svg).titles
            )
