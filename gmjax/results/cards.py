"""What results quote from an agent's card. A card is anyone's JSON, so any entry may be absent."""

from typing import Any


def card_entry(card: Any, *path: str) -> Any:
    """What stands at `path`, or None."""
    for key in path:
        card = card.get(key) if isinstance(card, dict) else None
    return card


def recipe_notes(card: dict[str, Any]) -> list[str]:
    """What a reader should know about the agent's training."""
    notes = card_entry(card, "recipe", "notes") or []
    return [str(note) for note in (notes if isinstance(notes, list | tuple) else [notes])]
