"""What `lookonce.load` and `torch.hub.load` give."""
