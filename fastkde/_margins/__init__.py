"""Constants that the accuracy rules rest on, each with its reason.

docs/accuracy.md has the arguments.
"""
