"""The conditions that are shown as one line, never as a traceback."""


class InputError(Exception):
    """Something that the user can put right. The message names the cause and the way out."""


class NotRun(Exception):
    """An input that a claim needs is not part of this study. The message is the reason."""


class Unrecorded(NotRun):
    """The run or release that is being replayed does not hold this measurement."""


class TooLittleData(Exception):
    """The study ran, and left too little to estimate from. The claims that need it are inconclusive."""


def first_line(error: BaseException) -> str:
    """The part of a library's error that fits in one of ours."""
    return str(error).strip().partition("\n")[0]
