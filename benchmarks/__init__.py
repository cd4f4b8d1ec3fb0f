"""Each suite times groupica beside a peer or a floor in the same run, and yields rows for one table."""
