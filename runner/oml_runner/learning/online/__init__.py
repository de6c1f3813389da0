"""What learners are made of: copies, heads and optimisers."""
