"""Commands. They parse, call and print, and import the engine only once they run."""
