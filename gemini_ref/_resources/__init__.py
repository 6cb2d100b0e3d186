"""What Google stores or lists for a client: caches, uploaded files and models.

Each resource is a dict in Google's shape. A request that creates one is never repeated if it may
have succeeded (RETRY-7), and a list follows all its pages.
"""
