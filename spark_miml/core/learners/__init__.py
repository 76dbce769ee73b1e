"""The methods: one shared run, then a file for each."""
