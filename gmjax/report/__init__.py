"""A results record in; text, figures and HTML out."""
