import pytest

from insulens.config.presets import PRESETS, build_recipe, flatten_recipe
from insulens.system.errors import InsulensError


@pytest.mark.parametrize("name", PRESETS)
def test_build_recipe_accepts_every_field(name):
    base_preset = "default" if name != "default" else "lid-yolo"
    assert build_recipe(base_preset, flatten_recipe(PRESETS[name])) == PRESETS[name]


@pytest.mark.parametrize(
    ("key", "text", "field", "value"),
    [
        ("schedule.rate", "1e-3", "schedule.rate", 0.001),
        ("batch", "4", "schedule.batch", 4),
        ("model.attention", "none", "model.attention", "none"),
        ("model.neck_widths", "[32, 64, 96]", "model.neck_widths", (32, 64, 96)),
        ("pretrained", "False", "pretrained", False),
        ("roles.rod", "string", "roles", {"rod": "string"}),
        ("roles", "{0: string, no: healthy}", "roles", {"0": "string", "no": "healthy"}),
        ("views.balance.a.b", "2", "views.balance", {"a.b": 2}),
        ("card.terms", "CC BY: 4.0", "card.terms", "CC BY: 4.0"),
        ("model.backbone", "null", "model.backbone", None),
    ],
)
def test_build_recipe_parses_text_values(key, text, field, value):
    assert flatten_recipe(build_recipe("default", {key: text}))[field] == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule.bacth": "4"}, "'schedule.bacth': did you mean schedule.batch"),
        ({"loss.box": "diou"}, "diou.*loss.box"),
        ({"views.size": "100"}, "views.size"),
        ({"epochs": "0"}, "schedule.epochs"),
        ({"model.downsampling": "spd"}, "SPDConv"),
        ({"seed": "[1"}, "seed"),
    ],
)
def test_build_recipe_invalid_setting_raises(settings, message):
    with pytest.raises(InsulensError, match=message):
        build_recipe("default", settings)
