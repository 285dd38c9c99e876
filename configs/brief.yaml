# With a `time` of under 40 s on one core, or 20 s on two, these stand between default.yaml and your own settings.
adam_lr: 0.025  # the output layers must learn the classes in a few dozen steps
