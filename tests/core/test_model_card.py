import pytest

from insulens.core.model_card import ModelCard, assign_roles
from insulens.system.errors import InsulensError


def test_assign_roles_uses_defaults_and_overrides():
    roles = assign_roles(["Insulator", "zc", "normal", "ps", "rod"], {"rod": "string"})
    assert list(roles.values()) == ["string", "healthy", "healthy", "defect", "string"]


@pytest.mark.parametrize(
    ("overrides", "message"), [({"x": "string"}, "'x'"), ({"a": "bad"}, "'bad'")]
)
def test_assign_roles_invalid_override_raises(overrides, message):
    with pytest.raises(InsulensError, match=message):
        assign_roles(["a"], overrides)


def test_from_json_reads_version_1_card():
    card = ModelCard.from_json(
        '{"format_version": 1, "name": "m", "classes": ["a"], "roles": {"a": "defect"},'
        ' "sizes": {"zooms": [80]}, "thresholds": {"a": 0.4}}'
    )
    assert (card.get_threshold("a"), card.sizes.zooms) == (0.4, (80,))
    assert ModelCard.from_json(card.to_json()) == card


def test_from_json_newer_version_raises():
    with pytest.raises(InsulensError, match="upgrade"):
        ModelCard.from_json('{"format_version": 99, "classes": 4}')
