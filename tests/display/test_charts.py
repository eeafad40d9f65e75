"""Charts say what they cannot show."""

from irfront.display import charts
from tests.display.support import Picture


def test_a_point_off_the_scale_is_marked_and_named():
    def texts(*numbers):
        points = [charts.Point(number, False) for number in numbers]
        return " ".join(Picture(charts.line_chart(points, logarithmic=True)).texts)

    assert "off the scale: up to 3.4e+38" in texts(1, 3.4e38)
    assert "off the scale" not in texts(1, 1e10)
