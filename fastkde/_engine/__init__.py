"""Chooses a device and a method for each job."""
