"""The choices that are made from the data, the device and the time, where the user has left them open."""
