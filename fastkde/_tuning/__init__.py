"""Constants that affect only speed and memory. No error bound depends on them.

`bench/calibrate.py` refits those that are times.
"""
