"""From a graph and its inputs' shapes to compiled programs."""
