"""Keeps what one trial does to the user's variables from reaching the next."""
