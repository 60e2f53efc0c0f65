"""What is observed of a chain in continuous time, over the whole stretch between two rows."""
