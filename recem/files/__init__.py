"""Reading and writing files, wherever they are."""
