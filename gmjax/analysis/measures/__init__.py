"""What is measured in each state of a bank."""
