"""Fit the lenses that ship: python -m recipes.lens"""

from pathlib import Path

from affectscope.activations import storage
from affectscope.activations.model import LanguageModel
from affectscope.lens.axes import load_axes
from affectscope.lens.fitting import default_layers, fit_axes
from affectscope.lens.sources import SHIPPED

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")

if __name__ == "__main__":
    SHIPPED.mkdir(exist_ok=True)
    for name in MODELS:
        model = LanguageModel.load(name, dtype="float32")
        directions = fit_axes(model, load_axes(), default_layers(model.depth))
        storage.write(SHIPPED / f"{Path(name).name}.safetensors", directions.to_stored())
