"""The methods: one shared preparation, then a file for each."""
