"""With no queue: one job at a time on a pool, started over SSH."""
