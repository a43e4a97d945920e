"""The trade's terms for class names and statuses. Data files keep the names themselves."""

_CLASS_LABELS = {
    "string_drop": "Missing disc",
    "breakage": "Broken shed",
    "flashover": "Flashover mark",
    "insulator": "Insulator string",
}
_CLASS_NAMES = {label.casefold(): name for name, label in _CLASS_LABELS.items()}


def format_label(class_name: str) -> str:
    """Return the display text of a class. An unknown class keeps its own words."""
    text = class_name.replace("_", " ")
    return _CLASS_LABELS.get(class_name.casefold()) or text[:1].upper() + text[1:]


def parse_label(text: str) -> str:
    """Return the case-folded class name for a class name or its display text."""
    return _CLASS_NAMES.get(text.casefold(), text.casefold())


def format_status(value: str) -> str:
    """Return the display text of a photo or tower status, a verdict or a change."""
    return value.replace("reflown", "re-flown").replace("_", " ").capitalize()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
