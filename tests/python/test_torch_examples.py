"""The examples that run real weights, beside PyTorch. It needs `transformers` and Pillow too, and downloads 400 MB."""

import subprocess
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import load_file

EXAMPLES = Path(__file__).parents[2] / "build/dev/examples"


def resnet18(weights, x):
    functional = torch.nn.functional

    def layer(convolution, norm, x, stride):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        )

    x = functional.max_pool2d(layer("conv1", "bn1", x, 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        shrinks = f"{name}.downsample.0.weight" in weights
        body = layer(f"{name}.conv2", f"{name}.bn2", layer(f"{name}.conv1", f"{name}.bn1", x, 1 + shrinks).relu(), 1)
        x = (body + (layer(f"{name}.downsample.0", f"{name}.downsample.1", x, 2) if shrinks else x)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_resnet18(tmp_path):
    weights = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (15, 20, 3), "u1")).resize((400, 300))
    picture.save(tmp_path / "picture.png")
    subprocess.run(
        [EXAMPLES / "classify_image", weights, tmp_path / "picture.png", "--save", tmp_path / "out.npz"], check=True
    )
    with np.load(tmp_path / "out.npz") as saved:
        x, logits = saved["input"], saved["logits"]
    assert_allclose(logits, resnet18(load_file(weights), torch.from_numpy(x))[0].numpy(), atol=1e-3, rtol=0)
    # Pillow rounds to whole levels after each of its two passes.
    levels = (x[0].transpose(1, 2, 0) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]) * 255
    assert_allclose(levels, np.asarray(picture.crop((57, 7, 342, 292)).resize((224, 224))), atol=2)


def test_distilgpt2(tmp_path):
    name, prompt = "distilbert/distilgpt2", [464, 3139, 286, 4881, 318]
    command = [EXAMPLES / "generate_text", hub.hf_hub_download(name, "model.safetensors"), *map(str, prompt)]
    tokens = subprocess.check_output([*command, "--count", "12", "--save", tmp_path / "logits.npy"]).split()
    with torch.no_grad():
        logits = transformers.GPT2LMHeadModel.from_pretrained(name)(
            torch.tensor([prompt + list(map(int, tokens))])
        ).logits
    assert_allclose(np.load(tmp_path / "logits.npy"), logits[0, len(prompt) - 1 : -1].numpy(), atol=1e-3, rtol=0)
