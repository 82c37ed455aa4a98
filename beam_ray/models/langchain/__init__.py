"""What beam-ray knows of LangChain's models: their settings, their usage and their errors."""
