"""Arguments to bytes: options, media, and the two back ends."""
