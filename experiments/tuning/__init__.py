"""Choosing a baseline's settings, on training episodes."""
