"""The flexible mixture of parts (Barbulescu 3.1, after Yang and Ramanan): a detector that users can train."""
