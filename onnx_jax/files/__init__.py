"""Reading, checking and saving: the only place that touches protobuf."""
