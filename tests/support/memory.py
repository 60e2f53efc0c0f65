"""How much memory a call takes."""

import tracemalloc


def peak_of(call):
    """In bytes, on its second run: the first may compile and import."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
