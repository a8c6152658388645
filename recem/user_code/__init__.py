"""The user's own code: finding it, and noticing when it has changed."""
