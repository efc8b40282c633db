"""The only orchestration: from a job to its result."""
