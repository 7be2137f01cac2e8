"""What users would write without Shadowserve."""
