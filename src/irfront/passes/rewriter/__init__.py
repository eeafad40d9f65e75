"""The rewrite driver, on which every pass runs."""
