"""Files for other toolkits."""
