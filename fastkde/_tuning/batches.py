"""Batches of estimates."""

# Groups that are taken one at a time
FEWEST_TASKS = 64  # so that unequal groups are still shared out evenly
MOST_GROUPS_PER_TASK = 16
