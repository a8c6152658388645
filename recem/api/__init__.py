"""The Python interface: functions that return results, and leave their caller's process as they found it."""
