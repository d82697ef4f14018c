"""`python -m benchmarks accept`: check this machine's accelerator against its CPU, and time it beside PyTorch.

`command` prints and records, `plan` says what is done and in which order, and `runner` hands each `task` to a
`worker` process. The workers run the functions of `checks` and `timings`, on the models of `recipes`.
"""
