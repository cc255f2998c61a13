"""The vision tower against transformers, from every kind of file, and the faults of those files."""

import functools
import json

import numpy as np
import pytest

import checkpoints
from checkpoints import vision
from checkpoints.tolerance import EXACT, FAST, errors

FORMS = ["folder", "resaved", "F16", "BF16", "Q8_0"]
BLOCK = "vision_tower.encoder.blocks.1"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The arguments that name the model in one form."""

    @functools.cache
    def write(form):
        folder = tmp_path_factory.mktemp(form)
        if form in ("folder", "resaved", "text_gguf"):
            return [getattr(vision, form)().write(folder)]
        return [*write("text_gguf"), "--mmproj", vision.mmproj(form).write(folder)]

    return write


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return functools.cache(lambda name: vision.scene(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def run(synod, scenes, tmp_path):
    """Synod's logits for a scene, and transformers'."""

    def logits(model, scene, device, chunk=200):
        tokens, pictures, expected = scenes(scene)
        ids, out = tmp_path / "tokens.txt", tmp_path / "logits.npy"
        ids.write_text(" ".join(map(str, tokens)))
        flags = ["--tokens", ids, "-o", out, "--device", device, "--chunk", chunk, "-t", 2]
        synod("debug", "logits", *model, *pictures, *flags)
        return np.load(out), expected

    return logits


@pytest.mark.parametrize("scene", vision.SCENES)
@pytest.mark.parametrize("form", FORMS)
def test_reference_is_exact(run, written, form, scene):
    assert errors(*run(written(form), scene, "reference")).within(EXACT)


# With one row a step, each picture goes through the tower alone, and straddles steps.
@pytest.mark.parametrize("scene", vision.SCENES)
def test_packed_and_one_by_one_give_the_same_bits(run, written, scene):
    packed, _ = run(written("folder"), scene, "reference")
    for device, chunk in [("reference", 1), ("deferred", 13)]:
        assert np.array_equal(run(written("folder"), scene, device, chunk)[0], packed), chunk


@pytest.mark.parametrize("scene", vision.SCENES)
@pytest.mark.parametrize("form", FORMS)
def test_fast_paths(run, written, form, scene):
    model = written(form)
    if "--mmproj" in model:  # beside BF16 text, so that the rounding measured is the tower's
        model = [*written("folder"), *model[1:]]
    for device, chunk in [("cpu", 200), ("cpu", 3), ("cpu-portable", 200)]:
        assert errors(*run(model, scene, device, chunk)).within(FAST), (device, chunk)


def change_tensors(part, change):
    def apply(files):
        names = [name for name in files.tensors if part in name]
        assert names
        files.tensors |= {name: change(name, files.tensors[name]) for name in names}

    return apply


BREAKAGES = {
    "gguf-row-order": change_tensors("wqkv", lambda n, t: vision.reorder_heads(n, t, (2, 1, 3))),
    "rope-axes": change_tensors("wqkv", lambda _, t: swap_rope_axes(t)),
    "table-transposed": change_tensors("pos_emb", lambda _, t: t.swapaxes(0, 1)),
    "channel-order": change_tensors("patch_embed.proj.weight", lambda _, t: t[:, ::-1]),
    "no-bias": change_tensors(f"{BLOCK}.mlp.fc0.bias", lambda _, t: t * 0),
    "pixel-mean": lambda files: files.processor["media_proc_cfg"].update(image_mean=[0.5] * 3),
    "projector-eps": lambda files: files.config["vision_config"].update(projector_ln_eps=1e-2),
}


def swap_rope_axes(rows):
    count = 2 * vision.WIDTH
    order = np.arange(count).reshape(-1, 2, 2)[:, ::-1].ravel()
    return np.concatenate([rows[order], rows[count:]])


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_comparison_sees(run, tmp_path, breakage):
    files = vision.folder()
    BREAKAGES[breakage](files)
    assert not errors(*run([files.write(tmp_path / "model")], "video", "reference")).within(EXACT)


def test_the_plan_counts_the_tower(synod, written):
    def inspect(*flags):
        return json.loads(synod("inspect", *written("folder"), "--json", *flags).stdout)

    seeing, blind = inspect(), inspect("--no-mmproj")
    values = vision.tower_values(seeing["hidden"])
    matrices = sum(array.size for array in values.values() if array.ndim in (2, 4))
    others = sum(array.size for array in values.values()) - matrices + vision.FRAMES * vision.WIDTH
    assert seeing["plan"]["dense_bytes"] - blind["plan"]["dense_bytes"] == 2 * matrices + 4 * others
    assert seeing["plan"]["workspace_bytes"] > blind["plan"]["workspace_bytes"]
    assert seeing["weights"] == blind["weights"]


def without(name):
    return lambda files: files.tensors.pop(name)


def setting(**changes):
    return lambda files: files.config["vision_config"].update(changes)


def processor(**changes):
    return lambda files: files.processor["media_proc_cfg"].update(changes)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (without(f"{BLOCK}.wo.bias"), f"'{BLOCK}.wo.bias' is missing"),
        (without("mm_projector.proj.2.weight"), "'mm_projector.proj.2.weight' is missing"),
        (setting(vt_num_hidden_layers=1), "is unexpected"),
        (setting(vt_num_hidden_layers=3), "blocks.2.norm0.weight' is missing"),
        (setting(vt_intermediate_size=128), "has shape [176, 288]"),
        (setting(vt_num_attention_heads=5), "vt_num_attention_heads' is 5"),
        (setting(merge_type="mean"), "merge_type"),
        (setting(merge_kernel_size=[2, 1]), "merge_kernel_size"),
        (lambda files: files.config.pop("vision_config"), "vision_config.vt_num_hidden_layers"),
        (lambda files: files.config.update(media_placeholder_token_id=272), "ids run from 0"),
        (processor(patch_size=16), "preprocessor_config.json: 'media_proc_cfg.patch_size' is 16"),
        (processor(image_std=[1, 0, 1]), "image_std"),
        (processor(temporal_merge_kernel_size=5), "at most 4"),
    ],
)
def test_a_faulty_tower_is_an_error_that_a_flag_avoids(synod, tmp_path, damage, words):
    files = vision.folder()
    damage(files)
    model = files.write(tmp_path)
    message = synod("inspect", model, status=1).stderr
    assert words in message
    assert "--no-mmproj" in message
    synod("inspect", model, "--no-mmproj")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (without("v.blk.0.ln2.bias"), "mmproj.gguf: tensor 'v.blk.0.ln2.bias' is missing"),
        (lambda files: files.tensors.clear(), "'v.patch_embd.weight' is missing"),
        (lambda files: files.config.update({"clip.projector_type": "gemma3"}), '"kimik25"'),
        (lambda files: files.config.update({"clip.vision.projection_dim": 512}), "another model"),
    ],
)
def test_a_faulty_mmproj(synod, written, tmp_path, damage, words):
    files = vision.mmproj()
    damage(files)
    arguments = [*written("text_gguf"), "--mmproj", files.write(tmp_path)]
    assert words in synod("inspect", *arguments, status=1).stderr


def test_an_mmproj_and_a_model_that_do_not_go_together(synod, written, tmp_path):
    text, _, mmproj = written("F16")
    assert "vision tower alone" in synod("inspect", text, "--mmproj", text, status=1).stderr
    other = checkpoints.write("llama", tmp_path)
    assert "<|media_pad|>" in synod("inspect", other, "--mmproj", mmproj, status=1).stderr


def test_a_folder_stripped_of_its_tower_still_reads_text(synod, scenes, tmp_path):
    files = vision.folder()
    files.tensors = {name: array for name, array in files.tensors.items() if "language" in name}
    arguments = ["run", files.write(tmp_path), "-p", "Hello", "-n", 1]
    assert "has none of its tensors" in synod(*arguments).stderr
    assert "reads only text" in synod(*arguments, *scenes("images")[1][:2], status=1).stderr
