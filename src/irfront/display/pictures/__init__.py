"""`draw`: from groups of nodes to boxes, DOT and SVG."""
