"""The default method: Kneser-Ney, and a topic posterior for each frequent n-gram."""
