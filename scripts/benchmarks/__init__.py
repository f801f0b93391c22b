"""The operators beside stock, torch.compile and the memory floor. Run by scripts/bench."""
