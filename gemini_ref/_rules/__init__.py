"""What the tables say: loading and checking them, profiles and bills."""
