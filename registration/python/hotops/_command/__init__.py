"""The command that rewrites and verifies exported programs. Not public.

It keeps the rules of the C++ `hotops optimize`, in graphs/driver and graphs/verify. Read from the
top: `cli` sets the process up, `optimize` makes the file, `verifier` checks it, `report` prints.
"""
