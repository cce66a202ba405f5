"""Which models a folder's files are, and how each is started."""

from pathlib import Path

import pytest

from shunter.config.root import Config
from shunter.llm.gguf.files import find, models_in, remove
from shunter.llm.gguf.header import keys_of
from shunter.llm.gguf.launch import Launch, capabilities_of
from shunter.llm.gpu.placement import devices
from tests.support.metadata import GB, TODAYS_MODELS, gguf, model

SERVER = {"kind": "llama.cpp", "models_dir": "/models"}


def folder_with(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return models_in(folder)


def test_parts_and_projectors_go_with_their_models_and_other_files_are_left_out(tmp_path):
    models = folder_with(
        tmp_path,
        *("Text-Q4_0.gguf", "Eye-Q4_0.GGUF", "mmproj-Eye-f32.gguf", "Eye.mmproj-f16.gguf"),
        *("mmproj-F16.gguf", "notes.txt", "._Text-Q4_0.gguf", ".cache/x.gguf", "imatrix.gguf"),
        *(
            "big/Big-00001-of-00002.gguf",
            "big/Big-00002-of-00002.gguf",
            "big/mmproj-model-f16.gguf",
        ),
        *("Half-00001-of-00002.gguf", "a/same.gguf", "b/same.gguf"),
        *("me/Bee-GGUF/Bee-UD-Q4_K_XL.gguf", "me/Bee-GGUF/bee.q8_0.gguf"),
    )
    assert {name: [file.path.name for file in each.all] for name, each in models.items()} == {
        "Text-Q4_0": ["Text-Q4_0.gguf"],
        "Eye-Q4_0": ["Eye-Q4_0.GGUF", "Eye.mmproj-f16.gguf"],
        "Big": ["Big-00001-of-00002.gguf", "Big-00002-of-00002.gguf", "mmproj-model-f16.gguf"],
        "a/same": ["same.gguf"],
        "b/same": ["same.gguf"],
        "me/Bee-GGUF:UD-Q4_K_XL": ["Bee-UD-Q4_K_XL.gguf"],
        "me/Bee-GGUF:Q8_0": ["bee.q8_0.gguf"],
    }


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("hf.co/me/bee-gguf:q8_0", "me/Bee-GGUF:Q8_0"),
        ("https://huggingface.co/me/Bee-GGUF", "me/Bee-GGUF:Q4_K_M"),
        ("me/Bee-GGUF:latest", "me/Bee-GGUF:Q4_K_M"),
        ("bee-q8_0:latest", "me/Bee-GGUF:Q8_0"),
        ("me/Bee-GGUF:Q2_K", None),
        ("same", None),
        ("me", None),
    ],
)
def test_a_model_is_found_by_any_name_that_is_its_alone(tmp_path, asked, found):
    own = ("me/Bee-GGUF/Bee-Q8_0.gguf", "me/Bee-GGUF/Bee-Q4_K_M.gguf")
    files = find(folder_with(tmp_path, *own, "a/same.gguf", "b/same.gguf"), asked)
    assert (files and files.name) == found


def test_a_projector_is_removed_with_the_last_model_that_uses_it(tmp_path):
    models = folder_with(tmp_path, "a/b/E-Q4_0.gguf", "a/b/E-Q8_0.gguf", "a/b/mmproj-F16.gguf")
    remove(models["a/b:Q4_0"], tmp_path)
    assert models_in(tmp_path)["a/b:Q8_0"].projector
    remove(models["a/b:Q8_0"], tmp_path)
    assert list(tmp_path.iterdir()) == []


def planned(folder, info, weights_gb, card_gb, **table):
    with (folder / "m.gguf").open("wb") as file:
        file.write(gguf(info | {"tokenizer.ggml.tokens": ["bee"] * 5000, "general.name": "M"}))
        file.truncate(int(weights_gb * GB))
    server = Config(servers={"s": SERVER | table}).servers["s"]
    return Launch.plan(models_in(folder)["m"], server.model("m"), card_gb * GB)


def option(launch, name):
    return launch.arguments[launch.arguments.index(name) + 1]


@pytest.mark.parametrize("name", TODAYS_MODELS)
def test_todays_models_are_estimated_from_their_files(tmp_path, name):
    info, cache_gb = TODAYS_MODELS[name]
    launch = planned(tmp_path, info, 12, 24, context=32768)
    assert launch.estimate.cache / GB == pytest.approx(cache_gb, abs=0.01)
    keys = keys_of(models_in(tmp_path)["m"].parts[0])
    assert keys == info | {"general.name": "M"}


@pytest.mark.parametrize(
    ("weights_gb", "table", "context", "slots"),
    [
        (1, {}, 32768, 2),  # Each slot's cache takes 4 GB.
        (9, {}, 32768, 1),
        (19, {}, 21504, 1),
        (19, {"kv_cache_type": "q8_0"}, 32768, 1),
        (19, {"slots": 2}, 10240, 2),
        (40, {}, 8192, 1),
        (19, {"context": 10**6}, 131072, 1),
    ],
)
def test_the_context_and_the_slots_are_what_fits(tmp_path, weights_gb, table, context, slots):
    launch = planned(tmp_path, model("llama", 32, 32, 8, 128), weights_gb, 24, **table)
    assert (launch.estimate.context, launch.estimate.slots) == (context, slots)
    assert option(launch, "--ctx-size") == str(context * slots)
    assert option(launch, "--cache-type-k") == table.get("kv_cache_type", "f16")


def test_an_embedder_reads_a_text_in_one_batch_and_a_projector_is_passed(tmp_path):
    info = model("bert", 6, 12, 12, 32, pooling_type=1, context_length=512)
    launch = planned(tmp_path, info, 0.1, 24)
    assert ("--embeddings" in launch.arguments, option(launch, "--ubatch-size")) == (True, "512")
    assert capabilities_of(models_in(tmp_path)["m"]) == ["embedding"]

    keys = {"general.architecture": "clip", "clip.has_vision_encoder": True}
    (tmp_path / "mmproj-m-F16.gguf").write_bytes(gguf(keys))
    launch = planned(tmp_path, model("llama", 2, 2, 2, 64), 0.1, 24)
    assert Path(option(launch, "--mmproj")).name == "mmproj-m-F16.gguf"
    assert capabilities_of(models_in(tmp_path)["m"]) == ["completion", "vision"]


def test_a_folder_needs_no_gpu_table_and_two_gpus_stand_in_for_each_other():
    config = Config(servers={"s": SERVER}, tiers={"local_fast": "m"})
    (device,) = devices(config)
    assert (list(device.models), device.not_here) == (["m"], None)
    assert config.runs_locally("m")

    gpus = {name: {"vram_gb": 8, "cards": [n]} for n, name in enumerate("ab")}
    servers = {name: SERVER | {"gpu": name} for name in gpus}
    config = Config(gpus=gpus, servers=servers, models={"m": {}, "gpt": {"id": "openai/gpt-5"}})
    assert config.models["m"].also == ("m@b",)
    assert config.models["m"].server != config.models["m@b"].server
    assert not config.models["gpt"].models_dir


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"servers": {"s": SERVER | {"url": "http://box"}}}, "neither url"),
        ({"servers": {"s": {"models_dir": "/m", "kind": "ollama"}}}, 'kind = "llama.cpp"'),
        ({"servers": {"s": {"kind": "ollama", "arguments": ["-x"]}}}, "with a models_dir"),
        (
            {"servers": {"s": SERVER}, "gpus": {"a": {"cards": [0]}, "b": {"cards": [1]}}},
            "its models run",
        ),
        (
            {"servers": {"s": SERVER | {"gpu": "a"}}, "gpus": {n: {"vram_gb": 8} for n in "ab"}},
            "cards",
        ),
        ({"models": {"m": {"id": "openai/m", "models_dir": "/m"}}}, "those of a"),
        ({"servers": {"s": {"kind": "ollama", "slots_dir": "/s"}}}, "slots_dir needs"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tables, cause):
    with pytest.raises(ValueError, match=cause):
        Config(**tables)


def test_an_encoder_that_names_no_pooling_is_started_as_a_reranker(tmp_path):
    info = model("bert", 6, 12, 12, 32, context_length=512) | {"bert.attention.causal": False}
    assert "--reranking" in planned(tmp_path, info, 0.1, 24).arguments
