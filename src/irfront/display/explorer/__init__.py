"""`explore`: one interactive page, with every view of a graph laid out in advance."""
