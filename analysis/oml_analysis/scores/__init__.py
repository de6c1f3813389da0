"""From runs to scores: grid points, intervals, selection, and published figures."""
