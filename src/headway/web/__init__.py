"""Pages for a browser. They load nothing from elsewhere."""
