"""Scripts that build the project's own artefacts."""
