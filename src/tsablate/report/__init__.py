"""Render a study's record as HTML, Markdown, terminal output and notebook output."""
