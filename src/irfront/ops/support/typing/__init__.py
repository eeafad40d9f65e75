"""What type rules share."""
