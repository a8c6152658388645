"""Networks that turn an image into features: timm's, Hugging Face's, a small CNN, or the pixels themselves."""
