"""From the user's definitions to what runs: where they come from, whether they fit the database, and which one wins."""
