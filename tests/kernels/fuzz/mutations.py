"""Damages valid inputs, so that most cases get deep into a parser before they go wrong."""


def mutate(rng, data, tokens):
    """Return the data, often as it is, and otherwise after a few cuts, repeats, flipped bits and inserted tokens."""
    for _ in range(rng.choice([0, 0, 0, 1, 1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        head, tail, token = data[:at], data[at:], rng.choice(tokens)
        data = rng.choice(
            [
                head,
                head + token,
                head + token + tail,
                head + token + tail[len(token) :],
                head + tail[rng.choice([1, 1, 2, 8]) :],
                head + tail[: rng.randrange(40)] + tail,
                head + bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1]) + tail[1:],
                head + rng.randbytes(1) + tail[1:],
            ]
        )
    return data
