"""From text as users have it to word ids: `input/`, then `tokenize/`, then `vocabulary/`."""
