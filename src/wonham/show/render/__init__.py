"""One renderer of documents for each format. None of them lets a user's text become markup."""
