"""What `python -m jaxnoise.COMMAND` does before it spends seconds on importing JAX.

Python imports the package before the command's module, and the package imports this first. Any
other program is left alone.
"""

import atexit
import contextlib
import gc
import signal
import sys


def _module() -> str:
    """While Python looks for the module that follows `-m`, that flag stands in `sys.argv[0]`."""
    return sys.orig_argv[-len(sys.argv)].removeprefix("-m") if sys.argv[:1] == ["-m"] else ""


def _end_at_ctrl_c() -> None:
    """Lets Ctrl-C end the command at once and quietly, as it ends other programs.

    Python's own handler waits for a compilation to end, and its KeyboardInterrupt prints a
    traceback or is lost in one of JAX's garbage-collection callbacks. Files are written whole or
    not at all, so nothing needs tidying, and the training loop has a handler that saves first.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _answer_help(module: str) -> None:
    from jaxnoise import errors, usage

    if module in usage.PARSERS and {"-h", "--help"} & set(sys.argv):
        with contextlib.suppress(errors.UserError):  # The command meets it again, and reports it.
            usage.PARSERS[module]().parse_known_args()


def _collect_seldom() -> None:
    """The libraries make a million objects that live to the end, and each collection scans them."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


if _module().startswith("jaxnoise."):
    _end_at_ctrl_c()
    _answer_help(_module())
    _collect_seldom()
