"""What runs jobs on a cluster's nodes. Each kind is a folder here."""
