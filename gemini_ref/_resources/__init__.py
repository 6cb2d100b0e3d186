"""Caches, files, uploads and models."""
