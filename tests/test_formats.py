"""The registry of agent formats: a new one is a class and a line, and the rest of whyrl asks it."""

import ast
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import whyrl
from toys import Doors, first_door
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.origin import EnvRecord, TrainingRecord
from whyrl._core.folders import write_files
from whyrl._core.loading.agents import is_agent
from whyrl._core.loading.formats import registry
from whyrl._core.loading.formats.base import AgentFormat, Built
from whyrl._core.retrain.files import repaired_files
from whyrl._core.retrain.repairable import Export, FineTuning


class LinearAgent(Agent):
    def __init__(self, weights):
        self.weights = weights

    def act(self, observations, memory, legal, keys):
        return (observations @ self.weights > 0).astype(int), memory


@dataclasses.dataclass(frozen=True, eq=False)
class Linear(AgentFormat):
    """A JSON file with the weights of a linear policy. It has only what every format must have."""

    why_untrainable = "a linear file has no optimiser"

    weights: np.ndarray

    @classmethod
    def recognizes(cls, given):
        return given.path is not None and given.path.suffix == ".linear"

    @classmethod
    def read(cls, given):
        stored = json.loads(given.path.read_text())
        training = TrainingRecord(returns=tuple(stored.get("returns", ())))
        return cls(np.array(stored["weights"]), training=training, environment=EnvRecord(stored.get("env")))

    def build(self, env_factory, options):
        options.refuse()
        return Built(LinearAgent(self.weights))


class SignReader:
    """Stands for a learning algorithm: one period teaches it to follow the sign in Doors."""

    def __init__(self, manager, original, period_steps):
        self.agent = LinearAgent(original.weights)

    def learn(self, phase):
        self.agent.weights = np.array([0.0, 1.0])

    def weights(self):
        return {"weights": torch.tensor(self.agent.weights)}

    def load(self, weights):
        self.agent.weights = weights["weights"].numpy()


class TrainableLinear(Linear):
    stored_as = "linear"

    @classmethod
    def fine_tuning(cls, agent):
        return FineTuning(SignReader, off_policy=False)

    @classmethod
    def export(cls, task, agent, returns):
        return Export(cls.stored_as, {"weights.json": json.dumps(agent.weights.tolist()).encode()})

    @classmethod
    def reopen(cls, folder, description, given):
        return cls(np.array(json.loads((folder / "weights.json").read_text())))


def register(monkeypatch, new_format):
    monkeypatch.setattr(registry, "FORMATS", [new_format, *registry.FORMATS])


def linear_file(folder, **stored):
    path = folder / "agent.linear"
    path.write_text(json.dumps(stored))
    return path


def returns(task):
    return [episode.return_ for episode in whyrl.check(task, episodes=6).episodes]


def test_one_line_in_the_registry_adds_a_format(tmp_path, monkeypatch):
    weights = [0, 0, 1, 1]  # Pushes the cart towards where the pole is falling.
    path = linear_file(tmp_path, weights=weights, env="CartPole-v1", returns=[20, 40])
    with pytest.raises(whyrl.InputError, match="not a Stable-Baselines3 zip"):
        whyrl.load(path)

    register(monkeypatch, Linear)
    task = whyrl.load(path, max_steps=30)
    result = whyrl.check(task, episodes=2)
    assert result.subject.env == "CartPole-v1"
    assert result.mean_return == result.recorded_return == 30
    for episode in result.episodes:
        np.testing.assert_array_equal(episode.actions, episode.observations @ weights > 0)
    assert is_agent(str(path))
    with pytest.raises(whyrl.InputError, match="a linear file has no optimiser"):
        whyrl.repair(task, strategy="plain")


def test_a_new_format_is_fine_tuned_saved_and_reopened_by_its_own_methods(tmp_path, monkeypatch):
    for module in ("retrain.arms", "arguments.repair_setup"):
        monkeypatch.setattr(f"whyrl._core.{module}.PERIODS", 2)
    task_file = linear_file(tmp_path, weights=[0.0, -1.0])  # Always takes the wrong door.
    with monkeypatch.context() as patch:
        register(patch, TrainableLinear)
        task = whyrl.load(task_file, Doors)
        result = whyrl.repair(task, strategy="plain", episodes=6, budget=14_000, out=tmp_path / "repaired")
        assert result.accepted
        assert returns(task) == [0] * 6
        assert returns(whyrl.load(tmp_path / "repaired", Doors)) == [1] * 6
    with pytest.raises(whyrl.InputError, match="the format 'linear', which whyrl lacks"):
        whyrl.load(tmp_path / "repaired", Doors)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_agent_is_exported_again_from_its_repaired_folder(tmp_path):
    network = torch.nn.Linear(2, 2, bias=False)
    network.weight.data = torch.tensor([[0.0, -1.0], [0.0, 1.0]])
    torch.onnx.export(network, torch.zeros(1, 2), tmp_path / "agent.onnx", dynamo=False)
    task = whyrl.load(tmp_path / "agent.onnx", Doors)
    for name in ("once", "twice"):
        write_files(tmp_path / name, repaired_files(task, task.agent, [1.0]))
        task = whyrl.load(tmp_path / name, Doors)
    assert (tmp_path / "twice/model.onnx").read_bytes() == (tmp_path / "agent.onnx").read_bytes()
    assert returns(task) == [1] * 6


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("cartpole", {"base": first_door}, "base applies to the folder of a repaired"),
        ("cartpole", {"extractor": "stable_baselines3.common.torch_layers:FlattenExtractor"}, "extractor applies to"),
        ("cartpol", {}, "Did you mean cartpole"),
        ("", {}, "does not exist"),
        (3, {}, "A int is not an agent"),
        ("os:curdir", {}, "A str is not an agent"),  # Imported text is not taken for a path.
    ],
)
def test_what_no_format_takes_is_refused(agent, options, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.load(agent, **options)


def test_an_origin_cannot_be_changed():
    origin = whyrl.load("cartpole").origin
    for record in (origin, *vars(origin).values()):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, dataclasses.fields(record)[0].name, None)
    origin.recorded_returns.clear()
    assert origin.recorded_returns


def test_a_format_imports_no_optional_library_of_another():
    optional = {"onnxruntime", "pyspiel", "pettingzoo", "pysc2", "jax", "douzero"}
    program = f"import sys, whyrl; whyrl.load('cartpole'); print(sorted({optional} & sys.modules.keys()))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"


def test_general_code_never_asks_which_kind_an_agent_is():
    core = Path(whyrl.__file__).parent / "_core"
    asking = []
    for package in ("retrain", "arguments", "workflows", "importance", "contrast", "judge", "rollout"):
        for path in sorted((core / package).glob("*.py")):
            for node in ast.walk(ast.parse(path.read_text())):
                is_probe = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "hasattr", "getattr")
                if is_probe and (ast.unparse(node.args[0]).endswith("agent") or "Agent" in ast.unparse(node.args[1])):
                    asking.append(f"{path.name}: {ast.unparse(node)}")
    assert asking == []
