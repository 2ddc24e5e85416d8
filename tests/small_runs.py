"""A run of a second or two for each agent. Paths are relative to the working directory."""

import contextlib
import pathlib
import shutil

from t2rl import registry
from t2rl.errors import UsageError
from tests.agents.by_name import plan_of
from tests.problems.tabmwp import fixtures

_EPISODES = "eval_episodes=2,validation_episodes=1"
_CONTROL = f"{_EPISODES},eval_max_steps=30,hidden_sizes=[8],num_envs=4"
_TWINS = f"{_CONTROL},critic_hidden_sizes=[8],replay_size=100,learning_starts=40,batch_size=8"
_TWINS += ",train_frequency=12,local_eval_frequency=1e6"
GOALS = "gym:tests.agents.goal_envs:T2RLPoint-v0"
_DCF = "eval_starts=1,eval_warmup_rounds=5,eval_dcf_rounds=200"
_KITCHEN = f"{_EPISODES},hidden_sizes=[4],num_envs=4,rollout_steps=16,local_eval_frequency=1e6"
_PARTNERS = "num_partners=1,num_held_out_partners=1,num_validation_partners=0,memory_size=2"
_PARTNERS += ",partner_steps=800,partner_hparams=[num_envs=2]"
_METHOD = f"{_EPISODES},hidden_sizes=[4],num_envs=2,rollout_steps=16,local_eval_frequency=1e6"
_METHOD += ",num_held_out_partners=0,partner_steps=64,partner_hparams=[num_envs=2,rollout_steps=8]"
_HSP = "num_partners=1,num_biased_partners=1,num_spare_candidates=0,memory_size=0"
_POOLS = ",".join(f"{name}={value}" for name, value in fixtures.SMALL_POOLS.items())

# The problem, the hparams and the steps.
RUNS = {
    "ppo": ("cart_pole", f"{_CONTROL},rollout_steps=16", 6400),
    "overlapped_ppo": (
        "cart_pole",
        f"ppo,agent=overlapped_ppo,{_CONTROL},rollout_steps=16,num_epochs=2,batch_size=32",
        1600,
    ),
    "dqn": ("cart_pole", f"dqn,{_CONTROL},replay_size=200,learning_starts=100,batch_size=8", 4800),
    "sac": ("pendulum", f"sac,{_TWINS}", 480),
    "td3": ("pendulum", f"td3,{_TWINS}", 480),
    "crossq": ("pendulum", f"crossq,{_TWINS}", 480),
    "pqn": ("cart_pole", f"pqn,{_CONTROL},rollout_steps=16,num_epochs=1", 6400),
    "fcp": ("overcooked_simple_fcp", f"{_KITCHEN},{_PARTNERS}", 3200),
    "mep": ("overcooked_simple_mep", f"{_METHOD},num_partners=2,memory_size=0", 4000),
    "trajedi": ("overcooked_simple_trajedi", f"{_METHOD},num_partners=2,memory_size=0", 4000),
    "hsp": ("overcooked_simple_hsp", f"{_METHOD},{_HSP}", 4000),
    "cole": ("overcooked_simple_cole", f"{_METHOD},pool_capacity=2,snapshot_rounds=1", 4000),
    "e3t": ("overcooked_simple_e3t", f"{_METHOD},follow_rate=0.5", 4000),
    "federated_dqn": (
        "wifi_rl_5",
        f"{_DCF},eval_rounds=20,validation_rounds=20,replay_size=200,learning_starts=20,hidden_size=4",
        2400,
    ),
    "dcf": ("wifi_dcf_5", _DCF, 200_000),
    "maro_dqn": (
        "cim_toy_4p_ssdd_l0_0",
        f"maro_example,{_EPISODES},ticks=120,model=mlp,hidden_sizes=[4],replay_size=200,learning_starts=20,batch_size=8",
        600,
    ),
    "port_search": (
        "cim_toy_4p_ssdd_l0_8",
        f"search_cim,{_EPISODES},ticks=30,num_pairs=2,local_eval_frequency=1e6",
        96,
    ),
    "supervised": (
        "babi_qa_concat_task4_1k",
        "hidden_size=8,filter_size=8,word_size=4,num_roles=2,num_heads=4,num_hops=2",
        240,
    ),
    "prompt_pg": (
        "tabmwp_tq_a",
        f"{_POOLS},encoder_name=encoder,embedding_size=4,solver_model=solver,solver_dtype=float32",
        240,
    ),
    "prompt_bandit": (
        "tabmwp_tq_a",
        "prompt_bandit,encoder_name=encoder,solver_model=solver,solver_dtype=float32,num_shots=1"
        ",num_candidates=30,num_train_questions=12,num_validation_questions=2,num_eval_questions=3"
        ",baselines=[bm25],num_term_buckets=8,keep_checkpoint_max=2",
        48,
    ),
}
RUNS["prompt_awr"] = ("tabmwp_tq_a", f"prompt_awr,{RUNS['prompt_pg'][1]}", 80)


def run_of(agent):
    """Returns an agent's run. One that is not listed gets its own set, on a problem that fits."""
    if agent in RUNS:
        return RUNS[agent]
    sets = [
        name for name in registry.list_hparams() if registry.hparams(name).get("agent") == agent
    ]
    for problem in ("pendulum", *(run[0] for run in RUNS.values())):
        for name in sets:
            with contextlib.suppress(UsageError):
                acts = "num_envs" in plan_of(problem, name).fields
                return problem, f"{name},{_EPISODES},num_envs=2" if acts else name, 1280
    raise AssertionError(f"No set of {agent} fits a problem here. Add a run of it to RUNS.")


RUNS |= {agent: run_of(agent) for agent in registry.list_agents()}


def provide_models():
    """Puts the two tiny pretrained models of the `prompt_pg` run in the working directory."""
    for name, source in (
        ("encoder", fixtures.tiny_encoder()),
        ("solver", fixtures.tiny_solver("llama", ends_soon=True)),
    ):
        if not pathlib.Path(name).exists():
            shutil.copytree(source, name)
