import pytest
from pydantic import ValidationError

from shunter.config.models import ModelConfig
from shunter.config.root import Config
from shunter.llm.gpu.instances import Instances
from shunter.llm.gpu.memory import GB, Estimate, Shape
from shunter.llm.gpu.placement import devices
from shunter.llm.gpu.state import Gpu
from tests.support.metadata import TODAYS_MODELS
from tests.support.ollama import QWEN_30B

QWEN = Shape.of("blob", round(18.6 * GB), QWEN_30B)
URL = "http://127.0.0.1:11434"


def entry(**options):
    return {"id": "ollama_chat/qwen", "gpu": "main", "context": 49152, **options}


def instances(**models):
    """The instance that each model's plain calls need."""
    (device,) = devices(Config(gpus={"main": {"vram_gb": 24}}, models=models))
    known = Instances(device, Gpu(device.capacity, device.max_wait))
    known.take_shapes(URL, {"qwen:latest": QWEN, "alias:latest": QWEN})
    for name in models:
        known.prepare(name)
    return {name: known.usual_for(name) for name in models}


def estimate(shape, **options):
    model = ModelConfig(**entry(**options))
    return Estimate.of(shape, model, model.context)


@pytest.mark.parametrize(
    ("options", "gigabytes"),
    [
        ({}, 4.5),
        ({"kv_cache_type": "q8_0"}, 2.39),
        ({"kv_cache_type": "q4_0"}, 1.27),
        ({"slots": 2}, 9),
        ({"context": 10**6}, 24),
    ],
)
def test_the_kv_cache_follows_context_type_and_slots(options, gigabytes):
    assert round(estimate(QWEN, **options).cache / GB, 2) == gigabytes


@pytest.mark.parametrize(
    ("info", "values"),
    [
        ({"attention.head_count": 8, "embedding_length": 512}, 2 * 8 * 128),
        (
            {"attention.head_count": 8, "attention.head_count_kv": [2, 0], "embedding_length": 512},
            256,
        ),
        ({"attention.head_count": 8, "embedding_length": 512, "attention.causal": False}, 0),
        ({}, 0),
    ],
)
def test_metadata_may_leave_things_out_or_differ_by_layer(info, values):
    info = {f"x.{key}": value for key, value in (info | {"block_count": 2}).items()}
    assert Shape.of("blob", 1, info | {"general.architecture": "x"}).cache_values == values


def test_the_largest_context_that_fits_is_found():
    assert estimate(QWEN, context=65536).largest_context(24 * GB) == 49152


@pytest.mark.parametrize(("info", "cache_gb"), TODAYS_MODELS.values(), ids=TODAYS_MODELS)
def test_windows_recurrent_layers_and_latent_caches_are_counted(info, cache_gb):
    assert estimate(Shape.of("blob", 1, info), context=32768).cache / GB == pytest.approx(
        cache_gb, rel=0.01
    )


def test_a_projector_needs_room_for_an_images_attention():
    projector = {"general.architecture": "clip", "clip.vision.attention.head_count": 16}
    projector |= {"clip.vision.image_size": 896, "clip.vision.patch_size": 14}
    assert Shape.of("blob", 1, QWEN_30B, projector).vision == GB


def test_a_model_that_spills_drags_no_smaller_tier_with_it():
    found = instances(big=entry(context=131072), small=entry(context=8192))
    assert (found["big"].context, found["small"].context) == (131072, 8192)


def test_names_of_the_same_weights_share_one_load_at_the_largest_context():
    found = instances(a=entry(context=8192), b=entry(id="ollama_chat/alias", context=32768))
    assert found["a"] is found["b"]
    assert found["a"].context == 32768


def test_a_fixed_resident_leaves_less_room():
    vllm = {"id": "openai/x", "api_base": "http://127.0.0.1:1/v1", "gpu": "main", "vram_gb": 8}
    models = {"short": entry(context=8192), "long": entry(context=32768)}
    assert instances(**models)["short"].context == 32768
    assert instances(vllm=vllm, **models)["short"].context == 8192


@pytest.mark.parametrize(("size", "words"), [(None, "Set its vram_gb"), (30, "need 30 GB")])
def test_a_fixed_resident_must_say_what_it_takes_and_fit(size, words):
    with pytest.raises(ValidationError, match=words):
        instances(vllm={"id": "openai/x", "gpu": "main", "vram_gb": size}, qwen=entry())
