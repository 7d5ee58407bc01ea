"""Lag for a person's eyes: its figures in few characters, and the live screen of `lb top`."""
