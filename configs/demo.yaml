# With no `data`, these stand between default.yaml and your own settings, so that the first run is short.
imgsz: 192
time: 60s
