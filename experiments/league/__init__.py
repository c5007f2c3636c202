"""Training the rule ``learned`` against a league of attackers."""
