"""Files for other programs and for people: counts, ARPA and the report."""
