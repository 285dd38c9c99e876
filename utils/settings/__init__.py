"""The settings' schema, resolving them from files and flags, and the command line."""
