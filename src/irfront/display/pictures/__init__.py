"""`draw`: from folded nodes to boxes, DOT and SVG."""
