"""A permanent alias: logged MLflow models import ``tsablate.reporting.model`` by name."""
