"""The formats of agent, in the order in which they are tried."""

from whyrl._core.loading.formats import (
    bot,
    catalog,
    douzero,
    function,
    game_agent,
    imported,
    onnx,
    policy,
    pytorch_file,
    repaired,
    sb3_live,
    sb3_saved,
    starcraft,
    trained,
)
from whyrl._core.loading.formats.base import AgentFormat

FORMATS: list[type[AgentFormat]] = [
    # Files and folders.
    repaired.RepairedFolder,
    onnx.OnnxModel,
    douzero.DouZeroCheckpoint,
    trained.TrainedFolder,
    pytorch_file.PyTorchFile,
    sb3_saved.SavedSb3,  # It takes any other path that exists.
    # Names.
    catalog.CatalogName,
    bot.OpenSpielBot,
    imported.ImportedName,
    # Objects.
    sb3_live.LiveSb3,
    game_agent.BundledGameAgent,
    starcraft.PySc2Agent,
    policy.ModuleOrPolicy,
    function.Function,  # It takes anything else that can be called.
]
