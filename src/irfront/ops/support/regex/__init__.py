"""Regular expressions as RE2 reads them, which differs from Python in many small ways."""
