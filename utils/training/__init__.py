"""The parts of the training loop: planning, schedule, validation and saving."""
