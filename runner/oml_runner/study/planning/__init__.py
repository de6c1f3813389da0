"""From a study to the tasks that are missing: ids, what is done, and a forecast of the time."""
