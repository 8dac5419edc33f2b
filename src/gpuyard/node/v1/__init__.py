"""Boot version 1, and the jump host's boot. FROZEN: no byte of their output may ever change.

Machines of this version are replaced when their user data differs, and an export or a Pulumi lock
file does not say what was applied. So this package shares no code with the current boot, and
`data/` holds the scripts as they were, less their comments. Do not fix or tidy anything here.
"""
