"""From text as users have it to a vocabulary and a corpus of word ids."""
