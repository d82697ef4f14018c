"""Why a measurement is not made."""


class Skipped(Exception):
    """It needs something optional that this machine lacks. This is not a failure."""


class WrongInstall(Exception):
    """JAX cannot use the machine's GPU, so its figures would mislead."""
