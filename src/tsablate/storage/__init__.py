"""The study directory: its files, their checksums, and the migration of earlier formats."""
