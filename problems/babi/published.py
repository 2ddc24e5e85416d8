"""Facts about the published data: test accuracy in percent by task, and what identifies it."""


def _figures(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))


def _by_task(text: str) -> dict[int, str]:
    return dict(enumerate(text.split(), start=1))


ACCURACY = {
    "en": {
        "LSTM": _figures("50 20 20 61 70 48 49 45 64 44 72 74 94 27 21 23 51 52 8 91"),
        "MemN2N single": _figures(
            "99.9 78.4 35.8 96.2 85.9 92.1 78.4 87.4 76.7 82.6 95.7 "
            "99.7 90.1 98.2 100 47.9 49.9 86.4 12.6 100 "
        ),
        "MemN2N joint": _figures(
            "100 88.6 78.1 86.6 85.6 97.2 81.7 90.7 98.1 93.5 99.7 "
            "99.9 99.8 93.1 100 97.3 59.6 90.6 12 100 "
        ),
        "UT single": _figures(
            "100 100 96.3 100 100 100 100 100 100 100 100 100 100 100 100 94.2 68 100 52.9 97.6"
        ),
        "UT joint": _figures(
            "100 99.5 94.6 100 99.5 99.5 96.8 98.4 99.8 99.6 99.9 "
            "100 99.4 96.2 94.1 84.6 57.1 95.9 31.8 97.6 "
        ),
    },
    "en-10k": {
        "UT single": _figures(
            "100 100 99.6 100 100 100 100 100 100 100 100 100 100 100 100 99.6 99.4 100 97.2 100"
        ),
        "UT joint": _figures(
            "100 100 98.8 100 100 100 100 100 100 100 100 100 100 100 100 98.8 99.8 100 96.9 100"
        ),
    },
}
SOURCES = (
    "Published columns: the LSTM of arXiv:1502.05698 and MemN2N of arXiv:1503.08895, as "
    "reimplementations quote them, and the Universal Transformer (UT) of arXiv:1807.03819. The "
    "last two are the best of 10 runs. A single model learns one task, and a joint one all twenty."
)

# `data.digest` of each task's two files. That of task 3 in en-10k is unknown.
DIGESTS = {
    "en": _by_task(
        "4013428a285b 01b0b9bfb2e5 a3758767d699 c92f379ae404 220022b1aaee f538adade80c "
        "0493ebb7679d 432cad313cda 639ea6146247 619f57099c23 f33979f19d66 d8e037df55e0 "
        "a898bb655750 e88ba604c580 090caf520f08 776e112c06ca 87b590fcc9cc 19deedb8d4d4 "
        "647b6c359669 de2abb272a8a "
    ),
    "en-10k": _by_task(
        "c55fee362d91 193c687e9ad5 ? 2b9dc3b6190b 0fbacc02a020 72bae19b5deb a2f3896bf475 "
        "20dae1d03e03 0e2d120bd3ff 8127de559756 a8c09b0677e5 601a9535190d f75e9e1c23c1 "
        "69672d30b8c2 4d02cda8a864 c810f65768b7 af53f64ad492 6209566fb2a7 4ec01b452b33 "
        "62e4782af2b3 "
    ),
}
