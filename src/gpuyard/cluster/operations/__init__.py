"""Each command that changes the cloud: `plan_x` gives a `Planned`, which can then be applied."""
