"""Brings the engine's state and the cloud into agreement."""
