"""One trial: features, base model, realigner, evaluation. Imports without Ray."""
