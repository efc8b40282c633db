"""What a job is: its options and locations, validated once."""
