"""What pools and convolutions share: one geometry, and the array routines that follow it."""
