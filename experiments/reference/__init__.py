"""What can be chosen by name, and the manual's page of settings."""
