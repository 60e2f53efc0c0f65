"""Parameters: the sets they lie in, checks of what a user gives, and what a fit may hold or share."""
