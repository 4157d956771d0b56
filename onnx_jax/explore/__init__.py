"""Ways to look at a model: its summary, its picture, its values, its errors and its time."""
