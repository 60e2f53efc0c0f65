"""The pictures. This package alone imports Matplotlib, and is itself imported only when one is asked for."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    message = "Pictures need Matplotlib, which is not installed. Install it with: pip install matplotlib"
    raise ModuleNotFoundError(message, name="matplotlib") from error
