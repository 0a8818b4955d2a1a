"""Named games with their bundled agents."""
