"""From a spec to the runs that are missing, and the folder that holds their results."""
