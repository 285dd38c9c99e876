# With `weights`, these stand between default.yaml and your own settings.
mosaic: 0.5
start_size: 1.0
filter_decay: 1.0
