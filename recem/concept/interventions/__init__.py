"""Policies, realigners, and the one rollout that joins them."""
