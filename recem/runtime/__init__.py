"""The process and the machine that recem runs on."""
