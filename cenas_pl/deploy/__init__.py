"""What is done with a trained model: prediction, evaluation, export and adding a class."""
