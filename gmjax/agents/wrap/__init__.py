"""Other people's live policies, traced and cut at their sites."""
