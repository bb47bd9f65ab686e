"""`python -m streambird.kernels` compiles them now and not at their first use, as when an image is built."""

from concurrent.futures import ThreadPoolExecutor

from streambird.kernels import json, native, records

if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        list(pool.map(native.engine, (json.__name__, records.__name__)))
