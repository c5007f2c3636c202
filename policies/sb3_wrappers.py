"""What the wrappers around an SB3 model's environment did to its observations, to do it again."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import ClipAction, FilterObservation, FrameStackObservation
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

Transform = Callable[[Any], Any]
Stage = Callable[[], Transform]
"""Gives a wrapper's transform of observations, with no memory of earlier episodes."""

_WATCHERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_GYMNASIUM_CHANGERS = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper, FrameStackObservation)
_GYMNASIUM_HARMLESS = (FilterObservation, ClipAction)


def observation_stages(model: BaseAlgorithm) -> list[Stage]:
    """Innermost first. They hold no environment, and further training does not change them."""
    if model.get_vec_normalize_env() is None and _has_seen_normalized(model):
        raise ValueError(
            "this model was trained under VecNormalize, whose statistics its zip file lacks: "
            "load it with env=VecNormalize.load(path, env); if only rewards were normalized, "
            "pass model.policy"
        )
    stages: list[Stage] = []
    env: Any = model.get_env()
    while isinstance(env, vec_env.VecEnvWrapper):
        stages[:0] = _stages_of(env)
        env = env.venv
    if env is not None:
        _check_gymnasium_wrappers(env)
    return stages


def _has_seen_normalized(model: BaseAlgorithm) -> bool:
    """By the last observations of its training, which SB3 saves with it."""
    seen, space = model._last_obs, model.observation_space
    if isinstance(seen, dict) and isinstance(space, gymnasium.spaces.Dict):
        boxes: Any = space
        outside = (np.clip(seen[key], boxes[key].low, boxes[key].high) != seen[key] for key in seen)
        return model._last_original_obs is not None and any(each.any() for each in outside)
    return isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None


def _stages_of(wrapper: Any) -> list[Stage]:
    if isinstance(wrapper, vec_env.VecNormalize):
        # A copy leaves the environment behind, and two attributes that pickling it again needs.
        frozen = deepcopy(wrapper)
        frozen.class_attributes, frozen.returns = {}, np.zeros(0)
        return [partial(_normalizer, frozen)] if wrapper.norm_obs else []
    if type(wrapper) is vec_env.VecFrameStack:
        return [partial(_stacker, deepcopy(wrapper.stacked_obs))]
    if type(wrapper) is vec_env.VecExtractDictObs:
        return [partial(_extractor, wrapper.key)]
    if type(wrapper) in _WATCHERS or _passes_through(wrapper):
        return []
    raise _refusal(type(wrapper).__name__)


def _normalizer(wrapper: vec_env.VecNormalize) -> Transform:
    return wrapper.normalize_obs


def _extractor(key: str) -> Transform:
    return lambda observations: observations[key]


def _stacker(original: Any) -> Transform:
    stacks = getattr(original, "sub_stacked_observations", None)
    if stacks is not None:
        by_key = {key: _stacker(each) for key, each in stacks.items()}
        return lambda observations: {key: by_key[key](observations[key]) for key in by_key}
    order, stack = "first" if original.channels_first else "last", None

    def transform(observations: np.ndarray) -> np.ndarray:
        nonlocal stack
        num_rows = len(observations)
        if stack is None:
            space = original.observation_space
            stack = vec_env.StackedObservations(num_rows, original.n_stack, space, order)
        return stack.update(observations, np.zeros(num_rows, bool), [{}] * num_rows)[0]

    return transform


def _passes_through(wrapper: Any) -> bool:
    """Whether a copy of it leaves observations and actions alone, as reward shaping does."""
    inner, count = wrapper.venv, wrapper.num_envs
    observations, actions = (
        batch_space(space, count).sample()
        for space in (inner.observation_space, inner.action_space)
    )
    sent: list[Any] = []
    infos: list[Any] = [defaultdict(float) for _ in range(count)]
    stand_in = SimpleNamespace(
        reset=lambda: deepcopy(observations),
        step_async=sent.append,
        step_wait=lambda: (deepcopy(observations), np.zeros(count), np.zeros(count, bool), infos),
    )
    copy = object.__new__(type(wrapper))
    try:
        known = {id(inner): stand_in, id(wrapper.class_attributes): wrapper.class_attributes}
        vars(copy).update(deepcopy(vars(wrapper), known))
        found = copy.reset(), copy.step(actions.copy())[0], sent
    except Exception:
        return False
    return data_equivalence(found, (observations, observations, [actions]), exact=True)


def _check_gymnasium_wrappers(env: vec_env.VecEnv) -> None:
    if isinstance(env, vec_env.DummyVecEnv):
        layer = env.envs[0]
        while isinstance(layer, gymnasium.Wrapper):
            if isinstance(layer, _GYMNASIUM_CHANGERS) and type(layer) not in _GYMNASIUM_HARMLESS:
                raise _refusal(type(layer).__name__)
            layer = layer.env
    is_remote = isinstance(env, vec_env.SubprocVecEnv) and not env.closed
    if is_remote and any(env.env_is_wrapped(each, 0)[0] for each in _GYMNASIUM_CHANGERS):
        raise _refusal(env.env_method("__str__", indices=0)[0])


def _refusal(name: str) -> ValueError:
    return ValueError(
        f"the model's environment is wrapped in {name}, which may change observations or actions "
        "in a way that evaluation cannot repeat: pass a callable that does the same around "
        "model.predict, or model.policy if the wrapper changes neither"
    )
