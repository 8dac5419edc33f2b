"""What happens when a pool does not get its nodes."""
