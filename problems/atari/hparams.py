"""How a game is shown to an agent."""

import dataclasses

from t2rl.hparams import HParamGroup, hparam
from t2rl.problems.atari.games import GAME_FRAME_LIMIT


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariHParams(HParamGroup):
    """The defaults are the preprocessing that published PPO and DQN results use."""

    frame_stack: int = hparam(4, "Latest frames in an observation.", at_least=1)
    frame_size: int = hparam(
        84, "Pixels along each side of a grey frame.", at_least=36, at_most=160
    )
    frame_skip: int | None = hparam(
        None, "Emulator frames in a step. None: the mode's own, and 4 for NoFrameskip.", at_least=1
    )
    max_pool_frames: bool | None = hparam(
        None, "Show the brighter of a step's last two frames. None: only for NoFrameskip."
    )
    max_noops: int = hparam(
        30, "A game opens with 0 to this many idle frames.", at_least=0, at_most=1000
    )
    fire_to_start: bool = hparam(True, "The first action of each life is FIRE, if the game has it.")
    end_on_life_loss: bool = hparam(True, "A lost life ends a training episode, not the game.")
    clip_rewards: bool = hparam(True, "Train on the sign of each reward. Scores stay whole.")
    max_game_frames: int = hparam(
        GAME_FRAME_LIMIT,
        "A game is cut short after this many emulator frames.",
        at_least=1,
        at_most=2**31 - 1,
    )
    emulator_threads: int | None = hparam(
        None,
        "Threads that run games with a fixed skip. None: one a core.",
        at_least=1,
        may_change=True,
    )
    emulator_workers: int = hparam(
        0,
        "Processes that run games with a random skip. 0: the trainer's own.",
        at_least=0,
        may_change=True,
    )
