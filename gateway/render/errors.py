"""Why content cannot be rendered."""


class RenderError(Exception):
    """The author's to fix. The message names the file, if one is to blame."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)  # both, so that it pickles out of a rendering process
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
