"""Assignment, loss, optimizer, schedule, EMA and the distributed launch."""
