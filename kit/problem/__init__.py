"""The task, the encoded target, the splits and the evaluation."""
