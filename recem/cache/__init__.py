"""What can be computed again, and the hashes that key it."""
