# With `weights`, these stand between default.yaml and your own settings.
# Not with scenes_n or a copy of it, which has so much left to learn that the recipe from scratch suits it better.
start_size: 1.0
filter_decay: 1.0
