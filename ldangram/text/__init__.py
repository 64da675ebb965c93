"""From text as users have it to words."""
