"""Recorded episodes, for offline learning."""
