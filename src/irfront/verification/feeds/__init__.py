"""Makes feeds that a graph accepts, and that are likely to expose a wrong rewrite of it."""
