"""A stand-in for Google. It shares no codec with the client, so no mistake passes on both sides."""
