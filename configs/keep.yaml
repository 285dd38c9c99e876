# With `keep_classes`, these stand between the other defaults and your own settings.
filter_decay: 0.0  # decay wears away what the data does not use, which is what the kept classes need
