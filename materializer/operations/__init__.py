"""What users ask of the engine. Each operation works from any process, whoever runs the handlers."""
