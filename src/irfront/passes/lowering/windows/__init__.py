"""The steps that the rules for pools and convolutions share."""
