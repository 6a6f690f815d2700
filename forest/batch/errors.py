"""What can go wrong in a run. The command gives each its own exit code."""


class OptionError(ValueError):
    """The run cannot be done as it is asked for, whatever the files hold."""


class InputError(ValueError):
    """An input cannot be scored. The message says where and why."""


class ClusterError(RuntimeError):
    """The cluster cannot be reached, or cannot finish the work."""
