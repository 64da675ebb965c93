"""Map and reduce tasks inside one memory budget, on threads or on a cluster."""
