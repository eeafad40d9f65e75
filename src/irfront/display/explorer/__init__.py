"""`explore`: every view of a graph laid out ahead, in one interactive page."""
