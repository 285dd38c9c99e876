"""Tables, plots, annotated images and the report's page."""
