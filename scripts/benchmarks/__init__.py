"""Every benchmark. Importing this loads no torch, since `models.bench` forks its workers.

| module | measures | run by |
|---|---|---|
| `operators` | each operator beside stock, torch.compile and the memory floor | scripts/bench |
| `models` | whole models before and after `hotops optimize` | scripts/bench-models, check-models |
| `driver` | what the hotops command itself costs | scripts/bench-driver |
"""
