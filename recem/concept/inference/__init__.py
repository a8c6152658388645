"""Exported models: writing them, and predicting with them. Needs neither Ray nor DeepSpeed."""
