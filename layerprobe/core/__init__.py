"""The little that every package shares: errors, messages, hashes, downloads and devices."""
