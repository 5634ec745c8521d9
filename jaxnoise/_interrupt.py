"""Lets Ctrl-C end `python -m jaxnoise.COMMAND` at once and quietly, as it ends other programs.

Python's own handler waits for a compilation to end, and its KeyboardInterrupt prints a traceback
or is lost in one of JAX's garbage-collection callbacks. Files are written whole or not at all, so
nothing needs tidying, and the training loop has a handler of its own that saves first.

The package imports this first, since importing JAX takes seconds. Any other program is left alone.
"""

import signal
import sys


def _is_a_command() -> bool:
    """While Python looks for the module that follows `-m`, that flag stands in `sys.argv[0]`."""
    if sys.argv[:1] != ["-m"]:
        return False
    return sys.orig_argv[-len(sys.argv)].removeprefix("-m").startswith("jaxnoise.")


if _is_a_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
