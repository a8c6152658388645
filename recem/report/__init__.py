"""Findings as sentences, figures and tables, in HTML and Markdown. Imports without torch or Ray."""
