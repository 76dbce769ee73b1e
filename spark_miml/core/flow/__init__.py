"""The way from bags to a model. training.py has the steps, in order; no file here names a view."""
