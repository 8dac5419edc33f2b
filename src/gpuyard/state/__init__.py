"""What is stored of a cluster: on this machine, or in a team's bucket."""
