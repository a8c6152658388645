"""Studies of any ``train(config, trial)`` function."""
