"""What a training function reads beside its settings: files, folders, scripts and environment variables."""
