"""What pictures, diagrams and pages say about a model and its data. Nothing here needs Matplotlib."""
