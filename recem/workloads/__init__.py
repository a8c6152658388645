"""What a trial trains: a concept model, or a user's function."""
