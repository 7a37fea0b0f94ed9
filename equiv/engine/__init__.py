"""Plans jobs, runs them in isolated workers, and yields events."""
