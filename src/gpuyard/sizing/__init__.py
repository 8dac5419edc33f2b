"""How much memory a model takes, and which machines have it."""
