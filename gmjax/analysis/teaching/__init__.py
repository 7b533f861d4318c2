"""What rewiring and repair share: a teacher's data, and new readouts that learn from it."""
