"""Azure's offline side: machine choice, checks, the graph and prices."""
