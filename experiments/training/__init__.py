"""Training a policy: imitation, PPO, and resuming a run."""
