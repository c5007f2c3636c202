"""What the jobs share: saving results, statistics, and running users' files."""
