"""What a trained model does: `Model`, and one object for each of its stages."""
