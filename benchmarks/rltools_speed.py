"""The speed of RLtools' SAC on Hopper, with the values that peer_speed gives the other sides.

It has a process of its own, since RLtools cannot load MKL beside torch.

pip install 'rltools[mkl]' 'gymnasium[mujoco]'
MKL_NUM_THREADS=1 python -m benchmarks.rltools_speed
"""

import time

import gymnasium
import rltools

from benchmarks.reporting import report

_SIZES = ("ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE", "ACTOR_HIDDEN_DIM", "CRITIC_HIDDEN_DIM")
_UNTIMED, _TIMED = 512, 768


def main() -> None:
    options = {"enable_evaluation": False, **dict.fromkeys(_SIZES, 256)}
    state = rltools.SAC(lambda: gymnasium.make("Hopper-v5"), **options).State(0)
    for steps in (_UNTIMED, _TIMED):
        started = time.process_time()
        for _ in range(steps):
            state.step()
    report("hopper, RLtools", _TIMED / (time.process_time() - started), unit="steps/s")


if __name__ == "__main__":
    main()
