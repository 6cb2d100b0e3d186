"""Runs a job on Google's Batch service, at half the price and within a day or two."""
